"""Restoring arrays as `.npy` files, and their tree as JSON."""

import json
import os
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from shardpress.arrays.layout import Layout
from shardpress.arrays.pieces import pieces_of
from shardpress.arrays.view import View, whole
from shardpress.cuda.device import HOST
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import ARRAY, FILE, TREE, Entry, layout_of
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.native.steps import Numbers
from shardpress.sources import npy


def restored_name(entry: Entry) -> str:
    return entry.name + npy.SUFFIX if entry.kind == ARRAY else entry.name


def as_files(entries: EntryTable) -> EntryTable:
    """The entries as they will be restored. Those of arrays and trees keep their descriptions."""
    folders, are_described = entries.folders, entries.are(ARRAY, TREE)
    if not are_described.any():
        return entries
    others = entries[~are_described]
    files = [replace(old, name=restored_name(old), kind=FILE) for old in entries[are_described]]
    uses = Counter([*folders.union(others.names.tolist()), *(entry.name for entry in files)])
    if name := next((name for name, count in uses.items() if count > 1), None):
        raise UsageError(f"an array and another entry would both be restored as {name!r}; choose one with --only")
    return EntryTable.concatenated([others, EntryTable.of(files)])


def rooms_of(files: EntryTable) -> Numbers:
    """The bytes that are left for a header at the start of each file."""
    rooms = np.zeros(len(files), np.int64)
    for row in files.rows_with("array"):
        rooms[row] = len(header_of(files.entry(row)))
    return rooms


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
    """Rewrite an array that is stored in blocks or tiles in its plain order.

    One process does it all, since the rows of neighbouring blocks share pages, which two nodes must not map at once.
    """
    descriptor, joined_path = tempfile.mkstemp(dir=os.path.dirname(path))
    with open(descriptor, "r+b") as file, ExitStack() as on_failure:
        on_failure.callback(os.unlink, joined_path)
        os.posix_fallocate(file.fileno(), 0, start + layout.nbytes)  # a full disk would otherwise be a SIGBUS
        blocks, joined = np.memmap(path, mode="r", offset=start), np.memmap(file, mode="r+", offset=start)
        array = View.packed(HOST, joined, layout.shape, layout.dtype, layout.order)
        for piece in pieces_of(layout, 0, whole(layout.shape), array):
            piece.take(0, blocks)
        joined.flush()
        os.replace(joined_path, path)
        on_failure.pop_all()
