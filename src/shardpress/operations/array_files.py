"""Restoring arrays as `.npy` files, and their tree as JSON."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from shardpress.arrays.layout import Layout
from shardpress.arrays.view import View, copy
from shardpress.cuda.device import HOST
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import ARRAY, FILE, Entry, folders_of, layout_of
from shardpress.sources import npy


def restored_name(entry: Entry) -> str:
    return entry.name + npy.SUFFIX if entry.kind == ARRAY else entry.name


def as_files(entries: Sequence[Entry]) -> list[Entry]:
    """The entries as they will be restored. Those of arrays and trees keep their descriptions."""
    folders = folders_of(entries)
    files = [replace(old, name=restored_name(old), kind=FILE) if old.array or old.tree else old for old in entries]
    uses = Counter([*folders, *(entry.name for entry in files if entry.kind == FILE or entry.name not in folders)])
    if name := next((name for name, count in uses.items() if count > 1), None):
        raise UsageError(f"an array and another entry would both be restored as {name!r}; choose one with --only")
    return files


def header_of(entry: Entry) -> bytes:
    return npy.header_for(layout_of(entry)) if entry.array else b""


def finish_staged(path: str, entry: Entry) -> None:
    """Complete a restored array or tree. Its stored bytes are in the file already, after room for the header."""
    if entry.tree:
        with open(path, "w") as text:
            json.dump(entry.tree, text)
    elif entry.array:
        layout, header = layout_of(entry), header_of(entry)
        if not layout.is_plain:
            _join_blocks(path, layout, len(header))
        with open(path, "r+b") as file:
            file.write(header)


def _join_blocks(path: str, layout: Layout, start: int) -> None:
    """Rewrite an array that is stored block after block in plain C order.

    One process does it all, since the rows of neighbouring blocks share pages, which two nodes must not map at once.
    """
    joined_path = f"{path}-joined"
    with open(joined_path, "xb+", opener=partial(os.open, mode=0o600)) as file:
        os.posix_fallocate(file.fileno(), 0, start + layout.nbytes)  # a full disk would otherwise be a SIGBUS
        blocks, joined = np.memmap(path, mode="r", offset=start), np.memmap(file, mode="r+", offset=start)
        whole = View.packed(HOST, joined, layout.shape, layout.dtype)
        for block in layout.filled_blocks():
            copy(whole.part(block.box), View.packed(HOST, blocks[block.offset :], block.shape, layout.dtype))
        joined.flush()
    os.replace(joined_path, path)
