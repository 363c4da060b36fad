"""Choosing a recipe for each shard. It never looks at a clock, so the same input gives the same bytes."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from shardpress.codecs.numeric.item_types import ITEM_TYPES, checked_dtype
from shardpress.codecs.registry import CONTAINERS, structured_codecs
from shardpress.engine.auto import candidates
from shardpress.engine.auto.long_chunks import best_in_long_chunks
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
RULES_VERSION = 3  # raised when the same input may get another recipe

SEGMENTS, LARGE_SHARD_SEGMENTS = 16, 32
LARGE_SHARD_NBYTES = 256 * MIB
MAX_PIECE_NBYTES = 128 * KIB  # a GPU's trial lasts as long as one piece takes
MAX_PIECES_PER_SEGMENT = 4
TABLES_NBYTES = 200  # about what an entropy coder adds to a chunk
PROSPECT_MARGIN = 1.01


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
    """Up to this size, data that is not numbers gets its codec's long chunks in place of `chunk_size`."""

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
        return self if self.dtype else replace(self, longest_chunk=most_nbytes)

    def choose(self, lane: Lane, nbytes: int, source: Source) -> Recipe:
        """The lossless recipe for `nbytes` bytes.

        The lane must be active. What its buffers hold is overwritten.
        """
        preference, recipe = candidates.PREFERENCES[self.prefer], candidates.for_storing(self.chunk_size)
        if not nbytes:
            return recipe
        trials = self._sample(lane, nbytes, source)
        winner = self._best(trials, in_heats=not lane.device.runs_kernels)
        if winner.nbytes <= trials.nbytes * (1 - preference.least_saving):
            recipe = winner.recipe
        if not self.longest_chunk:
            return recipe
        return best_in_long_chunks(lane, nbytes, source, recipe, preference, self.longest_chunk)

    def _sample(self, lane: Lane, nbytes: int, source: Source) -> Trials:
        """Read the shard's sample. Its pieces hold whole items, so that all have the shard's phase."""
        piece_nbytes = min(self.chunk_size - self.chunk_size % WIDEST, MAX_PIECE_NBYTES)
        pieces_per_segment = min(max(DEFAULT_CHUNK_SIZE // piece_nbytes, 1), MAX_PIECES_PER_SEGMENT)
        count = SEGMENTS if nbytes < LARGE_SHARD_NBYTES else LARGE_SHARD_SEGMENTS
        return Trials(lane, segments(nbytes, piece_nbytes * pieces_per_segment, count), piece_nbytes, source)

    def _best(self, trials: Trials, *, in_heats: bool) -> Winner:
        if self.dtype is not None:
            declared = Items(ITEM_TYPES[self.dtype], self.phase)
            may_have_structure = any(self.dtype in codec._dtypes for codec in structured_codecs())
            if self.is_phase_known and not may_have_structure:  # a GPU's sample can stay there
                return race(trials, self._field([declared], []), in_heats=in_heats)
            screen = Screen(trials.sample_on_host())
            shifted = [] if self.is_phase_known else screen.better_phase(declared)
            return race(trials, self._field([declared, *shifted], screen.structures(declared)), in_heats=in_heats)
        screen = Screen(trials.sample_on_host())
        winner = race(trials, self._field(screen.likely_items(), screen.structures(None)), in_heats=in_heats)

        # Single bytes come last, and only with a prospect, so that text loads no codec for numbers.
        prospect = screen.share_left_by_byte_models() * trials.nbytes + TABLES_NBYTES * trials.pieces
        if prospect * PROSPECT_MARGIN >= winner.least_nbytes:
            return winner
        field = candidates.for_items(self.prefer, self.chunk_size, candidates.RAW_BYTES, with_filters=True)
        return min(winner, race(trials, field, in_heats=in_heats), key=lambda rival: rival.score) if field else winner

    def _field(self, readings: list[Items], structures: list[tuple[str, Items]]) -> tuple[candidates.Candidate, ...]:
        field = candidates.for_bytes(self.prefer, self.chunk_size)
        for items in readings:  # filters hardly care which reading they get
            field += candidates.for_items(self.prefer, self.chunk_size, items, with_filters=items == readings[-1])
        for name, items in structures:
            field += candidates.for_structure(self.prefer, self.chunk_size, name, items)
        return field
