"""The order of the sources in the stream, and the segments of it that have one recipe. No shard spans two."""

import itertools
from collections import Counter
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
from shardpress.operations.compress.likeness import FARTHEST_NBYTES, alike_neighbours
from shardpress.operations.compress.lossy_files import lossy_recipes
from shardpress.operations.compress.options import CompressOptions
from shardpress.sizes import KIB, MIB, format_size
from shardpress.sources.contents import Content, survey
from shardpress.sources.files import SOURCES_AT_ONCE, SourceReader, Watch
from shardpress.sources.runs import Run, joined_runs
from shardpress.sources.signatures import is_text
from shardpress.sources.table import SourceTable
from shardpress.storage.requests import all_at_once

# A file is large if it has this share of the job, within these limits. Only a large one gets a segment of its own.
LARGE_SHARE = 1 / 256
LARGE_NBYTES = (128 * KIB, 16 * MIB)
# A lossy .npy file costs two shards, since its header must be exact. Many small ones are not worth that.
# For payloads under each size: how many files may be lossy. Under the first, the shards take more disk than they save.
MAX_SMALL_LOSSY_FILES = {16 * KIB: 16, 64 * KIB: 1000}
# Likewise each run of tensors of one type costs a shard.
SMALL_RUN_NBYTES, MAX_SMALL_RUNS = 256 * KIB, 64
# Many small safetensors files stay whole and share shards, if one type has this share of each.
SMALL_SPLIT_NBYTES, MAX_SMALL_SPLITS, MAIN_TYPE_SHARE = 16 * MIB, 64, 0.9
TEXT_SAMPLE_NBYTES = 4 * KIB
UNTYPED = ("dtype", "")


class Segment(NamedTuple):
    nbytes: int
    recipe: Recipe | Auto

    def shard_size(self, usual: int) -> int:
        """Return the size of its shards. The usual one is whole chunks, unless their size follows a file's shape."""
        if isinstance(self.recipe, Recipe) and self.recipe.codec._has_shaped_chunks:
            return max(usual - usual % self.recipe.chunk_size, self.recipe.chunk_size)
        return usual


class Arrangement(NamedTuple):
    order: Numbers
    """The sources' rows."""
    segments: list[Segment]
    lossy: list[Content]


def arrange(table: SourceTable, options: CompressOptions, context: JobContext) -> Arrangement:
    """Order the sources and cut the stream into segments. Files of one type go together, to share shards."""
    method = options.method
    if method.uses_items:
        contents = survey(list(table), method, options.raw, context, options.tensor_files)
        contents = _coarsened(contents, method, context)
        recipes = lossy_recipes(contents, options, context)
        contents = [
            own if own.source.name in recipes or not own.lossy else own._replace(lossy=None) for own in contents
        ]
        return _by_contents(table, contents, options, recipes)
    method.warn_of_unused_dtype()
    is_plain, tensors = np.ones(len(table), np.bool_), Arrangement(np.arange(0), [], [])
    if options.splits_off_tensors:
        tensors = _tensor_files_in(table, options.for_tensor_files(), context)
        is_plain[tensors.order] = False
    plain = Segment(int(table.sizes[is_plain].sum()), options.for_bytes(method.template))
    segments = [segment for segment in (plain, *tensors.segments) if segment.nbytes] or [plain]
    return Arrangement(np.append(np.flatnonzero(is_plain), tensors.order), segments, [])


def _tensor_files_in(table: SourceTable, options: CompressOptions, context: JobContext) -> Arrangement:
    """Arrange the safetensors files alone. Those whose types are of no use are left out, to go with the other files."""
    rows = table.rows_named(Texts.of(list(options.tensor_files)))
    contents = survey(list(table[rows[rows >= 0]]), options.method, False, context, options.tensor_files)
    typed = [content for content in _coarsened(contents, options.method, context) if content.runs or content.dtype]
    return _by_contents(table, typed, options, {})


def _coarsened(contents: list[Content], method: Method, context: JobContext) -> list[Content]:
    """Settle where files are cut, so that small parts do not make too many shards."""
    for nbytes, most_files in MAX_SMALL_LOSSY_FILES.items():
        contents = _without_small_losses(contents, nbytes, most_files, context)
    if codec := method.strict_codec:
        return [content._replace(runs=_runs_of_groups(content, codec)) for content in contents]
    return _without_small_runs(_without_small_splits(contents))


def _by_contents(
    table: SourceTable, contents: list[Content], options: CompressOptions, recipes: dict[str, Recipe]
) -> Arrangement:
    """Arrange the sources by what they were found to hold. `recipes` has the recipe for each lossy file's floats."""
    method = options.method
    empty = [content for content in contents if not content.source.size]
    split = [content for content in contents if content.runs or content.lossy]
    groups = _groups([each for each in contents if each.source.size and not (each.runs or each.lossy)], method)
    segments = [_segment_of(group, options) for group in groups]
    runs = (run for content in split for run in content.runs or _lossy_runs(content, recipes[content.source.name]))
    for run in joined_runs(runs):
        segments.append(Segment(run.nbytes, run.recipe or options.for_bytes(method.aligned_for(run.dtype))))
    rows = table.rows_named(Texts.of([content.source.name for content in itertools.chain(empty, *groups, split)]))
    lossy = [content for content in split if content.lossy]
    return Arrangement(rows, segments or [Segment(0, method.exact_for(method.dtype))], lossy)


def _without_small_losses(contents: list[Content], nbytes: int, most_files: int, context: JobContext) -> list[Content]:
    def is_small(content: Content) -> bool:
        return bool(content.lossy and content.offset and len(content.lossy) < nbytes)

    names = [content.source.name for content in contents if is_small(content)]
    if len(names) <= most_files:
        return contents
    context.warn(f".npy files under {format_size(nbytes)} are kept exactly, being so many: {some_of(names)}")
    return [content._replace(lossy=None) if is_small(content) else content for content in contents]


def _lossy_runs(content: Content, recipe: Recipe) -> list[Run]:
    """Cut a lossy file into its floats and the exact bytes around them."""
    floats = content.lossy or range(0)
    own = Run(len(floats), content.dtype, recipe=recipe)
    return [Run(floats.start, None), own, Run(content.source.size - floats.stop, None)]


def _runs_of_groups(content: Content, codec: StructuredCodec) -> tuple[Run, ...]:
    """Cut a file into runs for a strict codec. A header is a run of its own, and the others must be whole groups."""
    payload = Run(content.source.size - content.offset, content.dtype or BYTES.name)
    runs = content.runs or joined_runs([Run(content.offset, None), payload])
    for nbytes, dtype, *_ in runs:
        if dtype and nbytes % (codec._group_items * ITEM_TYPES[dtype].nbytes):
            takes = f"{codec.name} takes whole groups of {codec._group_items}"
            raise UsageError(f"{takes}, and {content.source.path!r} has {nbytes} bytes of {dtype}")
    return runs


def _without_small_splits(contents: list[Content]) -> list[Content]:
    def is_small(content: Content) -> bool:
        return bool(content.runs) and content.source.size < SMALL_SPLIT_NBYTES

    def whole(content: Content) -> Content:
        main = max(content.runs, key=lambda run: run.nbytes)
        if not main.dtype or main.nbytes < MAIN_TYPE_SHARE * content.source.size:
            return content
        offset = sum(run.nbytes for run in content.runs[: content.runs.index(main)])
        return Content(content.source, main.dtype, offset)

    if sum(map(is_small, contents)) <= MAX_SMALL_SPLITS:
        return contents
    return [whole(content) if is_small(content) else content for content in contents]


def _without_small_runs(contents: list[Content]) -> list[Content]:
    def is_small(run: Run) -> bool:
        return bool(run.dtype) and run.nbytes < SMALL_RUN_NBYTES

    def coarser(content: Content) -> Content:
        runs = joined_runs(Run(run.nbytes, None) if is_small(run) else run for run in content.runs)
        return content._replace(runs=runs if len(runs) > 1 else ())

    if sum(is_small(run) for content in contents for run in content.runs) <= MAX_SMALL_RUNS:
        return contents
    return list(map(coarser, contents))


def _groups(contents: list[Content], method: Method) -> list[list[Content]]:
    """Group the files that can share a recipe. Those that would shift the phase of others come last in theirs."""
    least, most = LARGE_NBYTES
    large_nbytes = min(max(sum(content.source.size for content in contents) * LARGE_SHARE, least), most)
    is_auto = isinstance(method.exact_for(None), Auto)
    by_suffix: Counter[str] = Counter()
    for source, dtype, *_ in contents:
        if is_auto and not dtype and source.size < large_nbytes:
            by_suffix[source.suffix] += source.size

    def key_of(content: Content) -> tuple[str, str]:
        source, is_guessed = content.source, is_auto and not content.dtype  # so it may have any type, at any phase
        if source.size >= large_nbytes and (is_guessed or _shifts_phase(content)):
            return "file", source.name
        if is_guessed and by_suffix[source.suffix] >= large_nbytes:
            return "suffix", source.suffix
        return "dtype", content.dtype or ""

    keys = list(map(key_of, contents))
    # Files of text repeat each other, so they stay together in the order of their names, unless one fills many chunks.
    examples = {key: content for key, content in zip(keys, contents, strict=True) if key != UNTYPED}
    examples = {key: content for key, content in examples.items() if not content.dtype and content.source.size < most}
    texts = set(itertools.compress(examples, all_at_once(_starts_as_text, list(examples.values()), SOURCES_AT_ONCE)))
    keys = [UNTYPED if key in texts else key for key in keys]
    # Other files may repeat each other too. Those of a suffix then stay together, or with all others if two do.
    guessed = [(key, each.source) for key, each in zip(keys, contents, strict=True) if is_auto and not each.dtype]
    alike = alike_neighbours([source for key, source in guessed if key[0] == "file"])
    joined = {first.suffix: ("suffix", first.suffix) for first, _ in alike}
    joined |= {own.suffix: UNTYPED for pair in alike if pair[0].suffix != pair[1].suffix for own in pair}
    groups: dict[tuple[str, str], list[Content]] = {}
    for key, content in zip(keys, contents, strict=True):
        is_joined = joined and key[0] == "file" and not content.dtype and content.source.size < FARTHEST_NBYTES
        groups.setdefault(joined.get(content.source.suffix, key) if is_joined else key, []).append(content)
    return [sorted(group, key=_shifts_phase) for group in groups.values()]


def _starts_as_text(content: Content) -> bool:
    with SourceReader(Watch()) as reader:
        return is_text(reader.read_bytes(content.source, 0, min(content.source.size, TEXT_SAMPLE_NBYTES)))


def _segment_of(group: list[Content], options: CompressOptions) -> Segment:
    recipe = options.method.exact_for(group[0].dtype, group[0].phase)
    return Segment(sum(content.source.size for content in group), options.for_bytes(recipe))


def _shifts_phase(content: Content) -> bool:
    return bool(content.source.size % content.item_nbytes or content.phase)
