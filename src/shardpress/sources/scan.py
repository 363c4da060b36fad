"""Finding the files to store, and who may read them all."""

import os
from collections.abc import Callable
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


class Scan(NamedTuple):
    sources: SourceTable
    """Sorted by name."""
    access: Access
    """What the sources and the folders on the way to them all allow."""


def scan(
    selection: Selection,
    context: JobContext,
    inspect: Inspect = lambda path, real_path: None,
    follows: Callable[[str], bool] = lambda name: False,
) -> Scan:
    """Find the selected files. `inspect` sees each start and followed link first, and may raise.

    If the selection does not say whether to follow links, `follows` does so for each by its name.
    """
    if selection.links:
        follows = lambda name: selection.links == FOLLOW  # noqa: E731
    walker = Walker(selection.exclude, context, inspect, follows)
    tables, found = list(walker.walk(selection.starts())), []
    for remote in selection.remotes:
        from shardpress.sources.remote_scan import walk_remote

        for source in walk_remote(remote, selection.exclude, lambda url: inspect(url, url), walker.count):
            context.raise_if_stopped()
            found.append(source)
    if unfollowed := sorted(walker.unfollowed):
        context.warn(f"some links lead nowhere or in a circle, so they stay links: {some_of(unfollowed)}")

    sources = SourceTable.concatenated([*tables, SourceTable.of(found)])
    tables.clear()
    sources = sources[sources.entries.names.order()]
    repeats = sources.entries.names.repeats()
    for row in np.flatnonzero(repeats).tolist():
        if not _is_same_file(earlier := sources.source(row - 1), source := sources.source(row)):
            raise UsageError(f"{earlier.path!r} and {source.path!r} would both be stored as {source.name!r}")
    return Scan(sources[~repeats] if repeats.any() else sources, walker.access)


def _is_same_file(a: Source, b: Source) -> bool:
    if a.remote and b.remote:  # two queries may show as one URL
        return (a.path, a.remote.path) == (b.path, b.remote.path)
    return a.kind == b.kind and os.path.realpath(a.path) == os.path.realpath(b.path)
