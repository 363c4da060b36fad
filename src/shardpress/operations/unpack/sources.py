"""Which sources are compressed files, what they are called inside, and reading them with a task's lane."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import starts_of
from shardpress.cuda.device import Array, Device
from shardpress.engine.lane import Lane
from shardpress.errors import TrailingBytesError, UsageError
from shardpress.formats.dataset.entries import FILE, SYMLINK
from shardpress.formats.dataset.names import is_safe_name
from shardpress.formats.single_file.formats import name_of_content
from shardpress.native.texts import Texts
from shardpress.operations.single_file.decoding import Decoding
from shardpress.operations.single_file.reading import describe_doubt, naming, open_reader
from shardpress.retry import warn
from shardpress.sizes import MIB
from shardpress.sources.files import Source, SourceReader
from shardpress.sources.inputs import FileInput
from shardpress.sources.table import SourceTable
from shardpress.storage.access import Access

MOST_PARTS = 4096  # of a link's way, which may be a circle
FEWEST_GROUPS = 16
GROUP_SIZES = (MIB, 16 * MIB)  # the larger makes about one shard
NBYTES_PER_FILE = 4096  # what opening one costs, in a group's size
LEAST_STREAM_SECONDS = 0.002  # the library is through a shorter file before the kernels are
CPU_SPEED = 50e6  # at which a core unpacks and encodes, in stored bytes a second


def name_inside(name: str) -> str | None:
    """What a source of that name is stored as, if it is a compressed file. What macOS keeps beside one is not."""
    inside = None if posixpath.basename(name).startswith("._") else name_of_content(name)
    return inside if inside and is_safe_name(inside) else None


def are_packed(sources: SourceTable) -> NDArray[np.bool_]:
    return sources.are(FILE) & np.fromiter((bool(name_inside(name)) for name in sources.names.tolist()), np.bool_)


def renamed(sources: SourceTable, chosen: NDArray[np.bool_]) -> tuple[SourceTable, NDArray[np.bool_]]:
    """Take the suffix off the chosen files, and off the symlinks that lead to them. Both results are sorted anew."""
    names, details, rows = sources.names.tolist(), sources.details.copy(), sources.copy_of_rows()
    targets = {names[row]: details[row]["target"] for row in np.flatnonzero(sources.are(SYMLINK)).tolist()}
    leading_to: dict[str, list[int]] = {}
    for row in np.flatnonzero(sources.are(SYMLINK)).tolist():
        leading_to.setdefault(_first_stop(names[row], targets), []).append(row)
    waiting = np.flatnonzero(chosen).tolist()
    while waiting:
        if not (inside := name_inside(name := names[row := waiting.pop()])):
            continue
        names[row] = inside
        for link in leading_to.pop(name, []):
            details[link] = details[link] | {"target": name_of_content(details[link]["target"]) or inside}
            waiting.append(link)
    rows["link"][chosen] = rows["is_sparse"][chosen] = 0
    order = (new_names := Texts.of(names)).order()
    sources = replace(sources, names=new_names, rows=rows, details=details)[order]
    for row in np.flatnonzero(sources.names.repeats())[:1].tolist():
        paths = sorted(os.fsdecode(sources.paths.at(own)) for own in (row - 1, row))
        raise UsageError(f"{paths[0]!r} and {paths[1]!r} would both be stored as {sources.names.name(row)!r}")
    return sources, chosen[order]


def _first_stop(link: str, targets: dict[str, str]) -> str:
    """Return the name that a link leads to directly. Links to folders on the way there are followed."""
    reached, waiting = posixpath.dirname(link), [targets[link]]
    for _ in range(MOST_PARTS):
        if not waiting or waiting[-1].startswith("/"):
            break
        part, _slash, rest = waiting.pop().partition("/")
        waiting += filter(None, [rest.lstrip("/")])
        name = posixpath.normpath(posixpath.join(reached, part))
        if waiting and name in targets:
            waiting.append(targets[name])
        else:
            reached = name
    return "" if waiting else reached


def groups_of(sources: SourceTable) -> list[slice]:
    """Share the sources out among tasks. A large one starts a task of its own."""
    weights = sources.sizes + NBYTES_PER_FILE
    nbytes = min(max(int(weights.sum()) // FEWEST_GROUPS, GROUP_SIZES[0]), GROUP_SIZES[1])
    firsts = np.flatnonzero((np.diff(starts_of(weights) // nbytes, prepend=-1) > 0) | (weights >= nbytes)).tolist()
    return list(map(slice, firsts, [*firsts[1:], len(sources)]))


def cpu_seconds_of_longest(sources: SourceTable) -> float:
    return float(sources.sizes.max(initial=0)) / CPU_SPEED


def content_of(source: Source, lane: Lane, to: Device, allow_trailing: bool) -> Iterator[Array]:
    """Yield pieces as `Decoding.in_lane` does. Progress counts the source's own bytes, whose sum is known."""
    with SourceReader() as opened:
        cursor, reader = open_reader(FileInput(source, opened, Access(), None), threads=1)
        decoding = opened.enter_context(closing(Decoding(reader, set(), shares_lane=True)))
        pieces = opened.enter_context(closing(decoding.in_lane(lane, to, least_stream_seconds=LEAST_STREAM_SECONDS)))
        counted = 0
        while True:
            with lane.uncounted(), naming(source.path):
                if (piece := next(pieces, None)) is None:
                    break
            lane.tick(max(cursor.at - counted, 0), 0)
            counted = max(cursor.at, counted)
            yield piece
    lane.tick(source.size - counted, 0)
    if reader.doubt and not allow_trailing:
        raise TrailingBytesError(describe_doubt(source.path, reader.doubt))
    if reader.doubt:
        warn(describe_doubt(source.path, reader.doubt))
