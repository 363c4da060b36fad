"""Telling which files are as the last snapshot found them, so that they need not be read."""

import hashlib
import operator
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.engine.context import JobContext
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE
from shardpress.formats.dataset.entry_table import NANOSECONDS, EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.root import Root
from shardpress.formats.dataset.shards import held_by, with_deltas
from shardpress.formats.ranges import Ranges
from shardpress.operations.compress.destination import Destination
from shardpress.sources.local.open_files import inodes_open_for_writing
from shardpress.sources.scan import Scan
from shardpress.sources.table import SourceTable
from shardpress.storage.requests import all_at_once

# A file that changed so shortly before the scan may change again within one tick of its file system's clock.
RECENT_NS, RECENT_NS_IF_COARSE = NANOSECONDS, 3 * NANOSECONDS


class Trust:
    """The test of which sources would show any change in their stamps, from the start of their scan on."""

    def __init__(self, started_ns: int) -> None:
        self._started_ns = started_ns
        self._open_inodes = np.array(list(inodes_open_for_writing()), np.uint64)

    def covers(self, sources: SourceTable) -> NDArray[np.bool_]:
        ctimes = sources.rows["ctime_ns"]
        is_recent = ctimes > self._started_ns - np.where(ctimes % NANOSECONDS, RECENT_NS, RECENT_NS_IF_COARSE)
        is_open = np.isin(sources.rows["inode"], self._open_inodes)
        return np.asarray(sources.are(FILE) & (ctimes != 0) & ~is_recent & ~is_open)


class Parent(NamedTuple):
    entries: EntryTable
    missing: Ranges
    held: Ranges
    """What the shards of `root` hold."""
    root: Root | None = None


class Precedent(NamedTuple):
    """What a snapshot goes by to tell which files are unchanged."""

    sources_digest: str
    trust: Trust
    parent: Parent

    def unchanged(self, sources: SourceTable) -> tuple[NDArray[np.bool_], Extents]:
        """Tell which sources are unchanged, and return their extents."""
        old, known = self.parent.entries, np.full(len(sources), -1)
        if old:
            rows = old.rows_named(sources.names)
            is_same = self.trust.covers(sources) & (rows >= 0)
            for key in ("kind", "size", "seconds", "nanoseconds", "ctime_ns", "inode"):
                is_same &= old.rows[key][rows] == sources.rows[key]
            # All the names of a file take the same extents, or else they would be restored as copies.
            firsts = sources.first_links()
            known[firsts[is_same]] = rows[is_same]
            known = known[firsts]
        return known >= 0, Extents.with_holes(old[known[known >= 0]])


def scan_with_precedent(
    scan: Callable[[], Scan], destination: Destination, sources_digest: str, context: JobContext
) -> tuple[Scan, Precedent]:
    """Run the scan in this thread, and look up the snapshot's precedent meanwhile."""
    expect = context.expect
    if destination.has_base:
        destination.parent_in(sources_digest)  # which refuses a name that is taken
        context.expect = lambda nbytes: None  # most of the files may not be read, and need no GPU
    steps: list[Callable[[], Any]] = [
        scan,
        partial(Trust, time.time_ns()),
        partial(_read_parent, destination, sources_digest),
    ]
    try:
        found, trust, parent = all_at_once(operator.call, steps)
    finally:
        context.expect = expect
    return found, Precedent(sources_digest, trust, parent)


def _read_parent(destination: Destination, sources_digest: str) -> Parent:
    def read(base: Manifest) -> Parent:
        parent = destination.parent_in(sources_digest, base)
        entries = EntryTable.of([]) if destination.options.reread else base.entry_table(parent, skip_lost=True)
        return Parent(entries, missing_from(base), held_by(base.shards()), base.root)

    if not destination.has_base:
        return Parent(EntryTable.of([]), Ranges(), Ranges())
    return consistently(destination.storage, read)


def missing_from(base: Manifest) -> Ranges:
    """Return the ranges of the shards whose files are gone, and of their deltas. No snapshot may count on them."""
    shards, present = base.shards(), set(base.storage.names_in(layout.SHARDS))
    if missing := Ranges.of(shard.stream for shard in shards if shard.file not in present):
        base.raise_if_replaced()
    return with_deltas(missing, shards) if missing else missing


def with_stamps_of_versions(sources: SourceTable) -> SourceTable:
    """An ETag vouches for an object as a stamp does for a file. Any other version is a time, and may be too coarse."""
    if sources.are_all_local:
        return sources
    rows = sources.copy_of_rows()
    for row in np.flatnonzero(sources.are_remote).tolist():
        version = sources.remotes[row].version or ""
        digest = int.from_bytes(hashlib.sha256(version.encode()).digest()[:8])
        rows["ctime_ns"][row], rows["inode"][row] = (1, digest) if version.startswith('"') else (0, 0)
    return replace(sources, rows=rows)
