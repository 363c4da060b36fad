"""Which of a job's sources are safetensors files. It goes by their names, and spends no Python on the others."""

import posixpath

import numpy as np
from numpy.typing import NDArray

from shardpress.formats.dataset.entries import FILE, SYMLINK
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.native.texts import Texts
from shardpress.sources.table import SourceTable

SUFFIX = ".safetensors"
APPLE_PREFIX = "._"  # macOS keeps a file's attributes under this and its name, where a file system has no room for them
LOWER_CASE_BIT = 0x20


def is_tensor_name(name: str) -> bool:
    return name.lower().endswith(SUFFIX) and not posixpath.basename(name).startswith(APPLE_PREFIX)


def are_tensor_names(names: Texts) -> NDArray[np.bool_]:
    """Apply `is_tensor_name` to a column. It sees only the few names whose last bytes fit."""
    rows = np.flatnonzero(names.sizes >= len(SUFFIX))
    for back, byte in enumerate(SUFFIX.encode()[::-1], 1):
        rows = rows[names.data[names.starts[rows] + names.sizes[rows] - back] | LOWER_CASE_BIT == byte]
        if not rows.size:
            break
    found = np.zeros(len(names), np.bool_)
    found[rows] = names[rows].where(is_tensor_name)
    return found


def are_named_or_linked(table: EntryTable) -> NDArray[np.bool_]:
    """Tell which rows have such a name, or are where a link of such a name leads, as in a hub cache."""
    are_named = are_tensor_names(table.names)
    links, seen = table[are_named & table.are(SYMLINK)], set[str]()
    while targets := {_target_of(link.name, link.target or "") for link in links} - seen:
        seen |= targets
        rows = table.rows_named(Texts.of(sorted(targets)))
        are_named[rows := rows[rows >= 0]] = True
        links = table[rows[table[rows].are(SYMLINK)]]
    return are_named


def tensor_files_among(sources: SourceTable) -> dict[str, int]:
    """Return their sizes by name."""
    are_named = are_named_or_linked(sources)
    if not are_named.any():
        return {}
    # Hard links are the same file, and so are symlinks that the scan has followed.
    are_files, inodes = sources.are(FILE) & (sources.sizes > 0), sources.rows["inode"]
    named = sources[are_named & are_files]
    versions = {(*source.stamp, source.size) for source in named if not source.remote}
    alike = sources[are_files & ~are_named & np.isin(inodes, named.rows["inode"]) & (inodes != 0)]
    found = [*named, *(source for source in alike if (*source.stamp, source.size) in versions)]
    # Choosing a codec reads from all over a file, which a source without ranges would send again each time.
    return {source.name: source.size for source in found if not source.remote or source.remote.is_seekable}


def _target_of(link: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
