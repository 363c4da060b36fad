"""Finding the files to store, and who may read them all."""

import os
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.errors import UsageError
from shardpress.sources.files import Source
from shardpress.sources.local_scan import Inspect, Walker
from shardpress.sources.selection import FOLLOW, Selection
from shardpress.sources.table import SourceTable
from shardpress.storage.access import Access

RUN_ROWS = 1 << 11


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
    count, due = 0, RUN_ROWS
    for table in walker.walk(selection.starts()):
        tables.append(table)
        if (count := count + len(table)) >= due:
            waiting = SourceTable.concatenated(tables)
            are_settled = waiting.names.before(walker.next_name())
            runs.append(_sorted(waiting[are_settled]))
            preview(runs[-1])
            tables = [waiting[~are_settled]]
            count, due = 0, len(tables[0]) + RUN_ROWS  # so that no source is copied more than a few times
    for remote in selection.remotes:
        from shardpress.sources.remote_scan import walk_remote

        for source in walk_remote(remote, selection.exclude, lambda url: inspect(url, url), walker.count):
            context.raise_if_stopped()
            found.append(source)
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
    return Scan(
        sources[~repeats & ~sources.names.among(walker.vanished)],
        walker.access,
        walker.followed,
        sorted(walker.vanished),
    )


def _sorted(sources: SourceTable) -> SourceTable:
    return sources[sources.names.order()]


def _is_same_file(a: Source, b: Source) -> bool:
    if a.remote and b.remote:  # two queries may show as one URL
        return (a.path, a.remote.path) == (b.path, b.remote.path)
    return a.kind == b.kind and os.path.realpath(a.path) == os.path.realpath(b.path)
