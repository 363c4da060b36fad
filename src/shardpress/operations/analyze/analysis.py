"""What each codec makes of a sample of the user's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from shardpress.codecs.codec import level_of
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.codecs.registry import CODECS, get_codec, resolve_codec
from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.auto import AUTO, PREFERENCES, Auto
from shardpress.engine.auto.candidates import RAW_BYTES, for_bytes, for_items
from shardpress.engine.auto.screening import Items, Screen
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS, check_device_choice
from shardpress.engine.executor import Executor
from shardpress.engine.method import Method
from shardpress.engine.pipeline import MAX_BATCH_CHUNKS
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError, UnsupportedError, UsageError
from shardpress.operations.analyze.curves import Curve, Field, curve_of, sample_of
from shardpress.operations.analyze.round_trip import RoundTrip
from shardpress.operations.analyze.sample_groups import Group, groups_of
from shardpress.sizes import MIB
from shardpress.sources.contents import survey
from shardpress.sources.files import Source
from shardpress.sources.scan import scan
from shardpress.sources.selection import Paths, Selection, describe
from shardpress.storage.remote.options import StorageOptions

GPU_NBYTES = 256 * MIB  # enough chunks to fill a large GPU, and far more than its cache holds
LONG_CHUNKS = 4  # in a sample, so that it still comes from all over the files
WITHOUT_ROWS = ("deflate", "zlib", "grid")  # two are stored as gzip, and without a bound the last is bitpack


@dataclass(frozen=True)
class Result:
    codec: str
    level: int | None
    filters: list[str]
    dtype: str | None
    phase: int
    ratio: float
    encode_rate: float
    """Both rates count decoded bytes a second."""
    decode_rate: float
    chosen_for: list[str]
    """The preferences for which `auto` takes it."""
    flags: list[str] | None
    """The flags that make `compress` use it. They are None if only `auto` can read the items that way."""


@dataclass(frozen=True)
class GroupAnalysis:
    name: str
    dtype: str | None
    files: int
    size: int
    sample_size: int
    copies: int
    results: list[Result]
    """The densest comes first."""
    auto_flags: list[str]
    """What `compress` needs besides `--codec auto` and `--prefer`."""


@dataclass(frozen=True)
class Analysis:
    device: str
    groups: list[GroupAnalysis]
    variables: list[Curve]
    warnings: list[str]


class _Given(NamedTuple):
    """The user's own options, which the flags must repeat."""

    dtype: str | None
    chunk_size: int | None

    @property
    def flags(self) -> list[str]:
        options = {"--dtype": self.dtype, "--chunk-size": self.chunk_size}
        return [str(word) for option in options.items() if option[1] for word in option]


def analyze(
    sources: Paths,
    *,
    dtype: object = None,
    chunk_size: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    tell: Callable[[str], None] = lambda step: None,
    find_variables: Callable[[Sequence[Source], JobContext], list[list[Field]]] = lambda files, context: [],
    tries_codecs: bool = True,
) -> Analysis:
    """Try the codecs on samples of the sources, in this process. `tell` hears of each step.

    Error bounds are tried on the float variables that `find_variables` sees in the files.
    """
    method, context = Method.checked(codec=AUTO, dtype=dtype, chunk_size=chunk_size), JobContext("analyze")
    check_device_choice(device)
    selection = Selection.from_description(describe(sources), StorageOptions(storage_options))
    files = [source for source in context.retry(lambda: scan(selection, context)).sources if source.size]
    if not files:
        raise UsageError("there is nothing to analyze: the sources hold no bytes")
    contents = context.retry(lambda: survey(files, method, False, context)) if tries_codecs else []
    executor = EXECUTORS.for_job(context, device)

    curves = []
    for fields in find_variables(files, context):
        if curve := _curve_unless_damaged(fields, executor, context, tell):
            curves.append(curve)

    given = _Given(method.dtype, None if chunk_size is None else method.chunk_size)
    analyses = []
    for group in groups_of(contents):
        longest = 0 if given.chunk_size or group.dtype else resolve_codec(None)._long_chunk_size
        sample = context.retry(partial(group.read_sample, longest or method.chunk_size, LONG_CHUNKS if longest else 1))
        with executor.lane() as lane:
            trip = RoundTrip(lane, sample, _copies(executor, sample.size, method.chunk_size))
            analyses.append(_analyze_group(group, trip, given, longest, tell))
    return Analysis(executor.device.label, analyses, curves, list(context.notes.warnings.values()))


def _curve_unless_damaged(
    fields: list[Field], executor: Executor, context: JobContext, tell: Callable[[str], None]
) -> Curve | None:
    """The sample is read before a lane is taken, since our readers need lanes of their own."""
    name = fields[0].name or fields[0].source
    tell(f"{name}: reading")
    try:
        stacks = sample_of(fields)
    except (DamageError, UnsupportedError) as error:
        context.warn(f"no error bounds were tried on {name!r}: {error}")
        return None
    tell(f"{name}: error bounds")
    with executor.lane() as lane:
        return curve_of(fields, stacks, lane)


def _analyze_group(
    group: Group, trip: RoundTrip, given: _Given, longest: int, tell: Callable[[str], None]
) -> GroupAnalysis:
    name, sample = group.files[0].source.name if len(group.files) == 1 else group.name, trip.sample
    tell(f"{name}: {AUTO}")
    autos = [Auto(prefer, given.chunk_size, group.dtype, longest_chunk=longest) for prefer in PREFERENCES]
    choices = {auto.prefer: auto.choose(trip.lane, sample.size, trip.source) for auto in autos}
    items = _items_of(group, sample, choices["ratio"])
    results = []
    recipes = (recipe.lengthened(longest) for recipe in _recipes(items, given.chunk_size))
    for recipe in dict.fromkeys([*recipes, *choices.values()]):
        tell(f"{name}: {recipe.codec.name}")
        result = Result(
            codec=recipe.codec.name,
            level=level_of(recipe.codec),
            filters=[step.name for step in recipe.filters],
            dtype=recipe.item_dtype,
            phase=_items_in(recipe).phase,
            chosen_for=[prefer for prefer, choice in choices.items() if choice == recipe],
            flags=_flags_for(recipe, given, group),
            **trip.measure(recipe)._asdict(),
        )
        results.append(result)
    return GroupAnalysis(
        name=name,
        dtype=group.dtype,
        files=len(group.files),
        size=group.nbytes,
        sample_size=sample.size,
        copies=trip.copies,
        results=sorted(results, key=lambda result: -result.ratio),
        auto_flags=given.flags,
    )


def _flags_for(recipe: Recipe, given: _Given, group: Group) -> list[str] | None:
    if isinstance(recipe.codec, StructuredCodec):  # by name it is strict, and the sample may have missed chunks
        return None
    items, level = _items_in(recipe), level_of(recipe.codec)
    flags = ["--codec", recipe.codec.name]
    if level != level_of(get_codec(recipe.codec.name)):
        flags += ["--level", str(level)]
    for step in recipe.filters:
        flags += ["--filter", step.name]
    if recipe.uses_items and items.type.name != (group.dtype or (None if recipe.filters else RAW_BYTES.type.name)):
        if any(content.offset for content in group.files):  # a header would contradict another dtype
            return None
        given = given._replace(dtype=items.type.name)
    return None if items.phase else flags + given.flags


def _copies(executor: Executor, nbytes: int, chunk_size: int) -> int:
    if executor.device is HOST:
        return 1
    room = min(GPU_NBYTES, executor.lanes * executor.batch_nbytes)
    return max(min(room // nbytes, MAX_BATCH_CHUNKS // -(-nbytes // chunk_size)), 1)


def _items_in(recipe: Recipe) -> Items:
    step = recipe.filters[0] if recipe.filters else recipe.codec
    return Items(ITEM_TYPES[recipe.item_dtype], getattr(step, "phase", 0)) if recipe.item_dtype else RAW_BYTES


def _items_of(group: Group, sample: HostBytes, densest: Recipe) -> Items | None:
    """The group's items as they are declared, or else as they look."""
    if group.dtype:
        return Items(ITEM_TYPES[group.dtype], 0)
    return _items_in(densest) if densest.uses_items else next(iter(Screen(sample).likely_items()), None)


def _recipes(items: Items | None, chunk_size: int | None) -> Iterator[Recipe]:
    """Yield a recipe for every codec, and the others that `auto` tries. Filters are tried only with items."""
    for name, kind in CODECS.items():
        with suppress(UsageError):  # the chunk size rules it out
            if name not in WITHOUT_ROWS and not issubclass(kind, StructuredCodec):  # auto brings those in
                known = items or RAW_BYTES
                yield Recipe.from_options(name, chunk_size).with_items(known.type.name, known.phase)
    nbytes = Auto(chunk_size=chunk_size).chunk_size
    tried = for_bytes("ratio", nbytes) + (for_items("ratio", nbytes, items, with_filters=True) if items else ())
    yield from (candidate.recipe for candidate in tried)
