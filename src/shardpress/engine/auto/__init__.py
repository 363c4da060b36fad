"""Choosing a recipe for each shard. It never looks at a clock, so the same input gives the same bytes."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from shardpress.codecs.numeric.item_types import ITEM_TYPES, checked_dtype
from shardpress.codecs.registry import CONTAINERS, structured_codecs
from shardpress.engine.auto import candidates
from shardpress.engine.auto.baseline import Shard, Sizes, keeps_up
from shardpress.engine.auto.race import Winner, race
from shardpress.engine.auto.sampling import segments
from shardpress.engine.auto.screening import WIDEST, Items, Screen
from shardpress.engine.auto.trials import Trials
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import DEFAULT_CHUNK_SIZE, Recipe, wrong_chunk_size
from shardpress.errors import UsageError
from shardpress.sizes import KIB, MIB, parse_size

AUTO = "auto"
PREFERENCES = tuple(candidates.PREFERENCES)
DEFAULT_PREFERENCE = "balanced"
RULES_VERSION = 4  # raised when the same input may get another recipe

SEGMENTS, LARGE_SHARD_SEGMENTS = 16, 32
LARGE_SHARD_NBYTES = 256 * MIB
MAX_PIECE_NBYTES = 128 * KIB  # a GPU's trial lasts as long as one piece takes
MAX_PIECES_PER_SEGMENT = 4
TABLES_NBYTES = 200  # about what an entropy coder adds to a chunk
PROSPECT_MARGIN = 1.01
PROBE_LEAD = 0.97

Field = tuple[candidates.Candidate, ...]


@dataclass(frozen=True)
class Auto:
    prefer: str = DEFAULT_PREFERENCE
    chunk_size: Any = None
    """It is given as a size, or None for the default, and kept as a number."""
    dtype: Any = None
    """It is given as a name or a NumPy dtype, and kept as a name. If None, the items are guessed."""
    phase: int = 0
    """How many bytes of the shard come before its first whole item."""
    is_phase_known: bool = False
    """Whether `phase` is certain. If not, a header that nobody declared may have shifted the items."""
    longest_chunk: int = 0
    """Up to this size, a codec for bytes gets its long chunks in place of `chunk_size`."""

    def __post_init__(self) -> None:
        if not isinstance(self.prefer, str) or self.prefer not in PREFERENCES:
            raise UsageError(f"prefer must be one of {', '.join(PREFERENCES)}, not {self.prefer!r}")
        nbytes = DEFAULT_CHUNK_SIZE if self.chunk_size is None else parse_size(self.chunk_size, "the chunk size")
        if not candidates.for_bytes(self.prefer, nbytes):
            largest = max(container.max_chunk_size for container in CONTAINERS.values())
            raise wrong_chunk_size(AUTO, largest, self.chunk_size)
        object.__setattr__(self, "chunk_size", nbytes)
        object.__setattr__(self, "dtype", checked_dtype(self.dtype, self.phase))

    def to_dict(self) -> dict[str, Any]:
        unless_set = ("is_phase_known", "longest_chunk")
        options = {name: value for name, value in asdict(self).items() if value or name not in unless_set}
        return {"name": AUTO, "version": RULES_VERSION, "options": options}

    def with_items(self, dtype: object, phase: int = 0) -> Self:
        return replace(self, dtype=dtype, phase=phase)

    def lengthened(self, most_nbytes: int) -> Self:
        return replace(self, longest_chunk=most_nbytes)

    def choose(self, lane: Lane, nbytes: int, source: Source) -> Recipe:
        """The lossless recipe for `nbytes` bytes.

        The lane must be active. What its buffers hold is overwritten.
        """
        preference, recipe = candidates.PREFERENCES[self.prefer], candidates.for_storing(self.chunk_size)
        if not nbytes:
            return recipe
        trials, in_heats = self._sample(lane, nbytes, source), not lane.device.runs_kernels
        winner, field = self._best(trials, in_heats=in_heats)
        if winner.nbytes <= trials.nbytes * (1 - preference.least_saving):
            recipe = winner.recipe
        if not (default := candidates.default_for(self.prefer, self.chunk_size)):
            return self._lengthened(recipe)

        def sizes_of(recipe: Recipe) -> Sizes:
            return Sizes(trials.raw_sizes(), *trials.whole_sizes([recipe, default]))

        if recipe != default and not sizes_of(recipe).are_tolerated:  # speed does not excuse that
            trials.whole_sizes([rival.recipe for rival in field])
            recipe = race(
                trials, [rival for rival in field if sizes_of(rival.recipe).are_tolerated], in_heats=False
            ).recipe
        own, long_default = self._lengthened(recipe), self._lengthened(default)
        if recipe == default or keeps_up(Shard(lane, nbytes, source), own, long_default, sizes_of(recipe)):
            return own
        return long_default

    def _lengthened(self, recipe: Recipe) -> Recipe:
        return recipe.lengthened(self.longest_chunk) if self.longest_chunk else recipe

    def _sample(self, lane: Lane, nbytes: int, source: Source) -> Trials:
        """Read the shard's sample. Its pieces hold whole items, so that all have the shard's phase."""
        piece_nbytes = min(self.chunk_size - self.chunk_size % WIDEST, MAX_PIECE_NBYTES)
        pieces_per_segment = min(max(DEFAULT_CHUNK_SIZE // piece_nbytes, 1), MAX_PIECES_PER_SEGMENT)
        count = SEGMENTS if nbytes < LARGE_SHARD_NBYTES else LARGE_SHARD_SEGMENTS
        return Trials(lane, segments(nbytes, piece_nbytes * pieces_per_segment, count), piece_nbytes, source)

    def _best(self, trials: Trials, *, in_heats: bool) -> tuple[Winner, Field]:
        """Return the winner, and those that it has beaten."""
        if self.dtype is not None:
            field = self._field_for(Items(ITEM_TYPES[self.dtype], self.phase), trials)
            return race(trials, field, in_heats=in_heats), field
        screen = Screen(trials.sample_on_host())
        field = self._field(screen.likely_items(), screen.structures(None))
        winner = race(trials, field, in_heats=in_heats)

        # Single bytes come last, and only with a prospect, so that text loads no codec for numbers.
        prospect = screen.share_left_by_byte_models() * trials.nbytes + TABLES_NBYTES * trials.pieces
        if prospect * PROSPECT_MARGIN >= winner.least_nbytes:
            return winner, field
        if further := candidates.for_items(self.prefer, self.chunk_size, candidates.RAW_BYTES, with_filters=True):
            winner = min(winner, race(trials, further, in_heats=in_heats), key=lambda rival: rival.score)
        return winner, field + further

    def _field_for(self, declared: Items, trials: Trials) -> Field:
        may_have_structure = any(self.dtype in codec._dtypes for codec in structured_codecs())
        if may_have_structure or not self.is_phase_known:  # or else a GPU's sample can stay there
            screen = Screen(trials.sample_on_host())
            shifted = [] if self.is_phase_known else screen.better_phase(declared)
            structures = screen.structures(declared)
            if shifted or structures:
                return self._field([declared, *shifted], structures)
        # Each trial holds the GIL, which bounds a save from a GPU. So weights get three in place of nine.
        if probes := candidates.for_probing(self.prefer, self.chunk_size, declared):
            by_ans, *by_rivals = trials.whole_sizes([probe.recipe for probe in probes])
            if all(own <= PROBE_LEAD * size for sizes in by_rivals for own, size in zip(by_ans, sizes, strict=True)):
                return probes
        return self._field([declared], [])

    def _field(self, readings: list[Items], structures: list[tuple[str, Items]]) -> Field:
        field = candidates.for_bytes(self.prefer, self.chunk_size)
        for items in readings:  # filters hardly care which reading they get
            field += candidates.for_items(self.prefer, self.chunk_size, items, with_filters=items == readings[-1])
        for name, items in structures:
            field += candidates.for_structure(self.prefer, self.chunk_size, name, items)
        return field
