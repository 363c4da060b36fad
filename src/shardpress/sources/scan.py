"""Finding the files to store, and who may read them all."""

import os
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.progress import FOUND
from shardpress.errors import UsageError
from shardpress.native.steps import Numbers
from shardpress.sources.files import Source
from shardpress.sources.local.walk import Inspect, Walker
from shardpress.sources.selection import FOLLOW, Selection
from shardpress.sources.table import SourceTable
from shardpress.storage.access import Access
from shardpress.untrusted import MAX_INT64

RUN_ROWS = 1 << 11
UNKNOWN_INODES = (0, (1 << 32) - 1, (1 << 64) - 1)  # what file systems report that have none
DEVICE_FACTOR = 0x9E3779B97F4A7C15  # it sets the ids of two devices far apart


class Scan(NamedTuple):
    sources: SourceTable
    """Sorted by name."""
    access: Access
    """What the sources and the folders on the way to them all allow."""
    followed: set[str]
    """The names of the symlinks that stand for their targets."""
    vanished: list[str]


def scan(
    selection: Selection,
    context: JobContext,
    inspect: Inspect = lambda path, real_path: None,
    follows: Callable[[str], bool] = lambda name: False,
    preview: Callable[[SourceTable], None] = lambda run: None,
) -> Scan:
    """Find the selected files. `inspect` sees each start and followed link first, and may raise.

    If the selection does not say whether to follow links, `follows` does so for each by its name. `preview` gets runs
    of sources while the scan goes on. End to end they are usually the start of the result.
    """
    if selection.links:
        follows = lambda name: selection.links == FOLLOW  # noqa: E731
    walker = Walker(selection.exclude, context, inspect, follows)
    runs, tables, found = [], [], []
    total, count, due = 0, 0, RUN_ROWS
    for table in walker.walk(selection.starts()):
        tables.append(table)
        context.tracker.reach({FOUND: (total := total + len(table))})
        if (count := count + len(table)) >= due:
            waiting = SourceTable.concatenated(tables)
            order = waiting.names.order()
            settled = bisect_left(order, walker.next_name(), key=waiting.names.at)
            runs.append(waiting[order[:settled]])
            preview(_with_links(runs[-1], 0))  # as in the result, unless they turn out to share a file
            tables = [waiting[order[settled:]]]
            count, due = 0, len(tables[0]) + RUN_ROWS  # so that no source is copied more than a few times
    for remote in selection.remotes:
        from shardpress.sources.remote_scan import walk_remote

        for source in walk_remote(remote, selection.exclude, lambda url: inspect(url, url), walker.count):
            context.raise_if_stopped()
            found.append(source)
            context.tracker.reach({FOUND: total + len(found)})
    if unfollowed := sorted(walker.unfollowed):
        context.warn(f"some links lead nowhere or in a circle, so they stay links: {some_of(unfollowed)}")

    if found or not tables:
        tables.append(SourceTable.of(found))
    runs.append(_sorted(SourceTable.concatenated(tables)))
    ends = [run.names.name(row) for run in runs if run for row in (0, -1)]
    sources = SourceTable.concatenated(runs)
    del runs, tables
    if any(earlier > later for earlier, later in pairwise(ends)):
        sources = _sorted(sources)
    if (repeats := sources.names.repeats()).any():
        for earlier, source in zip(sources[np.flatnonzero(repeats) - 1], sources[repeats], strict=True):
            if not _is_same_file(earlier, source):
                raise UsageError(f"{earlier.path!r} and {source.path!r} would both be stored as {source.name!r}")
    sources = sources[~repeats & ~sources.names.among(walker.vanished)]
    return Scan(_with_links(sources, _link_ids(sources)), walker.access, walker.followed, sorted(walker.vanished))


def _link_ids(sources: SourceTable) -> Numbers:
    """Give an id to each file that several sources share. The walk has left their devices in the column `link`."""
    result, linked = np.zeros(len(sources), np.int64), np.flatnonzero(sources.rows["link"])
    if not linked.size:
        return result
    rows = sources.rows.take(linked)
    ids = (rows["link"].astype(np.uint64) * np.uint64(DEVICE_FACTOR) + rows["inode"]).astype(np.int64) & MAX_INT64
    _, firsts, groups, counts = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    # Sources of one id that differ in anything are other files, or one that is changing. None of them is merged.
    are_doubtful = (rows != rows.take(firsts[groups])) | np.isin(rows["inode"], np.array(UNKNOWN_INODES, np.uint64))
    counts[groups[are_doubtful]] = 0
    result[linked] = ids * (counts[groups] > 1)
    return result


def _with_links(sources: SourceTable, links: Numbers | int) -> SourceTable:
    if not sources.rows["link"].any():
        return sources
    rows = sources.copy_of_rows()
    rows["link"] = links
    return replace(sources, rows=rows)


def _sorted(sources: SourceTable) -> SourceTable:
    return sources[sources.names.order()]


def _is_same_file(a: Source, b: Source) -> bool:
    if a.remote and b.remote:  # two queries may show as one URL
        return (a.path, a.remote.path) == (b.path, b.remote.path)
    return a.kind == b.kind and os.path.realpath(a.path) == os.path.realpath(b.path)
