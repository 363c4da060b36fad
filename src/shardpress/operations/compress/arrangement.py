"""The order of the sources in the stream, and the segments of it that have one recipe. No shard spans two."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardpress.codecs.numeric.item_types import BYTES, ITEM_TYPES
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.display import some_of
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.method import Method
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.sizes import KIB, MIB, format_size
from shardpress.sources.contents import Content, survey
from shardpress.sources.files import Source
from shardpress.sources.runs import Run, joined_runs
from shardpress.sources.table import SourceTable

# A file is large if it has this share of the job, within these limits. Only a large one gets a segment of its own.
LARGE_SHARE = 1 / 256
LARGE_NBYTES = (128 * KIB, 16 * MIB)
# A lossy .npy file costs two shards, since its header must be exact. Many small ones are not worth that.
# For payloads under each size: how many files may be lossy. Under the first, the shards take more disk than they save.
MAX_SMALL_LOSSY_FILES = {16 * KIB: 16, 64 * KIB: 1000}
# Likewise each run of tensors of one type costs a shard.
SMALL_RUN_NBYTES, MAX_SMALL_RUNS = 256 * KIB, 64

Placed = tuple[Source, Content]


class Segment(NamedTuple):
    nbytes: int
    recipe: Recipe | Auto


class Arrangement(NamedTuple):
    order: Numbers
    """The sources' rows."""
    segments: list[Segment]
    lossy: list[Placed]


def arrange(table: SourceTable, method: Method, raw: bool, context: JobContext) -> Arrangement:
    """Order the sources and cut the stream into segments. Files of one type go together, to share shards."""
    if not method.uses_items:
        method.warn_of_unused_dtype()
        return Arrangement(np.arange(len(table)), [Segment(int(table.sizes.sum()), method.template)], [])
    sources = list(table)
    placed = list(zip(sources, survey(sources, method, raw, context), strict=True))
    for nbytes, most_files in MAX_SMALL_LOSSY_FILES.items():
        placed = _without_small_losses(placed, nbytes, most_files, context)
    if codec := method.strict_codec:
        placed = [
            (source, content._replace(runs=_runs_of_groups(source, content, codec))) for source, content in placed
        ]
    else:
        placed = _without_small_runs(placed)
    split = [item for item in placed if item[1].runs]
    lossy = [item for item in placed if item[1].lossy]
    groups = _groups([item for item in placed if item[0].size and not (item[1].lossy or item[1].runs)], method)
    runs = joined_runs(run for _, content in split for run in content.runs)
    segments = [_segment_of(group, method) for group in groups]
    segments += [Segment(nbytes, method.aligned_for(dtype)) for nbytes, dtype, _ in runs]
    segments += _lossy_segments(lossy, method)
    order = [source for source in sources if not source.size]
    order += [source for source, _ in itertools.chain(*groups, split, lossy)]
    rows = table.rows_named(Texts.of([source.name for source in order]))
    return Arrangement(rows, segments or [Segment(0, method.exact_for(method.dtype))], lossy)


def _without_small_losses(placed: list[Placed], nbytes: int, most_files: int, context: JobContext) -> list[Placed]:
    def is_small(content: Content) -> bool:
        return bool(content.lossy and content.offset and len(content.lossy) < nbytes)

    names = [source.name for source, content in placed if is_small(content)]
    if len(names) <= most_files:
        return placed
    context.warn(f".npy files under {format_size(nbytes)} are kept exactly, being so many: {some_of(names)}")
    return [(source, content._replace(lossy=None) if is_small(content) else content) for source, content in placed]


def _runs_of_groups(source: Source, content: Content, codec: StructuredCodec) -> tuple[Run, ...]:
    """Cut a file into runs for a strict codec. A header is a run of its own, and the others must be whole groups."""
    payload = Run(source.size - content.offset, content.dtype or BYTES.name)
    runs = content.runs or joined_runs([Run(content.offset, None), payload])
    for nbytes, dtype, _ in runs:
        if dtype and nbytes % (codec._group_items * ITEM_TYPES[dtype].nbytes):
            takes = f"{codec.name} takes whole groups of {codec._group_items}"
            raise UsageError(f"{takes}, and {source.path!r} has {nbytes} bytes of {dtype}")
    return runs


def _without_small_runs(placed: list[Placed]) -> list[Placed]:
    def is_small(run: Run) -> bool:
        return bool(run.dtype) and run.nbytes < SMALL_RUN_NBYTES

    def coarser(content: Content) -> Content:
        runs = joined_runs(Run(run.nbytes, None) if is_small(run) else run for run in content.runs)
        return content._replace(runs=runs if len(runs) > 1 else ())

    if sum(is_small(run) for _, content in placed for run in content.runs) <= MAX_SMALL_RUNS:
        return placed
    return [(source, coarser(content)) for source, content in placed]


def _groups(placed: list[Placed], method: Method) -> list[list[Placed]]:
    """Group the files that can share a recipe. Those that would shift the phase of others come last in theirs."""
    least, most = LARGE_NBYTES
    large_nbytes = min(max(sum(source.size for source, _ in placed) * LARGE_SHARE, least), most)
    is_auto = isinstance(method.exact_for(None), Auto)
    by_suffix: Counter[str] = Counter()
    for source, content in placed:
        if is_auto and not content.dtype and source.size < large_nbytes:
            by_suffix[source.suffix] += source.size

    groups: dict[tuple[str, str], list[Placed]] = {}
    for source, content in placed:
        is_guessed = is_auto and not content.dtype  # so it may have any type, at any phase
        if source.size >= large_nbytes and (is_guessed or _shifts_phase((source, content))):
            key = ("file", source.name)
        elif is_guessed and by_suffix[source.suffix] >= large_nbytes:
            key = ("suffix", source.suffix)
        else:
            key = ("dtype", content.dtype or "")
        groups.setdefault(key, []).append((source, content))
    return [sorted(group, key=_shifts_phase) for group in groups.values()]


def _segment_of(group: list[Placed], method: Method) -> Segment:
    first = group[0][1]
    return Segment(sum(source.size for source, _ in group), method.exact_for(first.dtype, first.phase))


def _lossy_segments(lossy: list[Placed], method: Method) -> Iterator[Segment]:
    """Cut the lossy files into payloads and exact parts. Payloads are whole floats, so neighbours can be joined."""
    parts, exact = [], method.exact_for(None)
    for source, content in lossy:
        assert content.lossy
        before, after = content.lossy.start, source.size - content.lossy.stop
        payload = Segment(len(content.lossy), method.template.with_items(content.dtype))
        parts += [part for part in (Segment(before, exact), payload, Segment(after, exact)) if part.nbytes]
    for recipe, run in itertools.groupby(parts, key=lambda part: part.recipe):
        yield Segment(sum(part.nbytes for part in run), recipe)


def _shifts_phase(item: Placed) -> bool:
    source, content = item
    return bool(source.size % content.item_nbytes or content.phase)
