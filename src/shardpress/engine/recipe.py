"""How a shard's bytes are made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from shardpress.codecs.ans import Ans
from shardpress.codecs.batch import SLOT_ALIGNMENT
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.codecs.filters import FILTERS, Filter, get_filter
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.numeric.item_types import BYTES, ITEM_TYPES
from shardpress.codecs.registry import CONTAINERS, STORED_CODECS, resolve_codec, stored_container, stored_step
from shardpress.cuda.device import Device
from shardpress.errors import UsageError
from shardpress.sizes import KIB, format_exact_size, format_size, parse_size, round_up
from shardpress.untrusted import count_field, field, require

if TYPE_CHECKING:
    from shardpress.codecs.filters.foreign import Undoable

DEFAULT_CHUNK_SIZE = 64 * KIB  # like each container's largest, a multiple of every item size
MIN_CHUNK_SIZE = 256
MAX_FILTERS = 4
FILTERED_SUFFIX = ".filtered"


@dataclass(frozen=True)
class Recipe:
    codec: Codec
    container: Container
    chunk_size: int
    filters: tuple[Filter, ...] = ()
    """They are applied in this order, before the codec."""
    foreign_filters: tuple["Undoable", ...] = ()
    """The same for the chunks of another format, which are only decoded."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "filters", tuple(self.filters))
        if len(self.filters) > MAX_FILTERS:
            raise UsageError(f"at most {MAX_FILTERS} filters can be chained, not {len(self.filters)}")
        if self.filters and not _takes_bytes(self.codec):
            typed = f" for {self.codec.dtype}" if isinstance(self.codec, Ans) else ""
            raise UsageError(f"filters go before a codec for bytes, and {self.codec.name}{typed} is one for numbers")

    @classmethod
    def from_options(
        cls,
        codec: str | Codec | None,
        chunk_size: int | str | None,
        filters: Iterable[str | Filter] | str | Filter | None = (),
    ) -> Self:
        chosen = resolve_codec(codec)
        container = CONTAINERS[chosen._container]
        largest = container.max_chunk_size
        nbytes = min(DEFAULT_CHUNK_SIZE, largest) if chunk_size is None else parse_size(chunk_size, "the chunk size")
        if not MIN_CHUNK_SIZE <= nbytes <= largest:
            raise wrong_chunk_size(chosen.name, largest, chunk_size)
        return cls(chosen, container, nbytes, resolve_filters(filters))._with_whole_items()

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        filters = tuple(stored_step("filter", FILTERS, step) for step in field(record, "filters", list))
        codec = stored_step("codec", STORED_CODECS, field(record, "codec", dict))
        container = stored_container(field(record, "container", str))
        require(container.name == codec._container, f"{codec.name} is never in the container {container.name}")
        require(not filters or _takes_bytes(codec), f"{codec.name} for numbers never follows a filter")
        require(len(filters) <= MAX_FILTERS, f"there are more than {MAX_FILTERS} filters")
        chunk_size = count_field(record, "chunk_size", container.max_chunk_size)
        require(chunk_size, "the chunk size is 0")
        return cls(codec, container, chunk_size, filters)

    def to_dict(self) -> dict[str, Any]:
        filters, codec = [step.to_dict() for step in self.filters], self.codec.to_dict()
        return {"filters": filters, "codec": codec, "container": self.container.name, "chunk_size": self.chunk_size}

    @cached_property
    def description(self) -> dict[str, Any]:
        """`to_dict`, made once for callers that do not change it. Making it is a good part of a small call."""
        return self.to_dict()

    @property
    def identity(self) -> dict[str, Any]:
        """What a job's digest holds of the recipe. It omits a level of 1, as stored digests from before levels do."""
        record = self.to_dict()
        if record["codec"]["options"].get("level") == 1:
            del record["codec"]["options"]["level"]
        return record

    @property
    def suffix(self) -> str:
        """The ending of a shard's name. Filtered shards have their own, as a stock tool would give other bytes."""
        return FILTERED_SUFFIX if self.filters else self.container.suffix

    @property
    def all_filters(self) -> tuple["Undoable", ...]:
        return self.filters + self.foreign_filters

    @property
    def uses_items(self) -> bool:
        return bool(self._typed_steps)

    @property
    def item_dtype(self) -> str | None:
        """The name of the items' type. It is None for bytes, and until the type is known."""
        return next((step.dtype for step in self._typed_steps if step.dtype), None)

    def with_items(self, dtype: object, phase: int = 0) -> Self:
        """The same recipe for items that begin `phase` bytes into each chunk. A `dtype` of None stands for bytes."""
        if self.filters:
            filters = tuple(replace(step, dtype=dtype, phase=phase) for step in self.filters)
            return replace(self, filters=filters)._with_whole_items()
        if isinstance(self.codec, NumericCodec):
            return replace(self, codec=replace(self.codec, dtype=dtype, phase=phase))._with_whole_items()
        return self

    def lengthened(self, most_nbytes: int) -> Self:
        """The same recipe with the codec's long chunks, unless it is for numbers. They hardly gain by a long window."""
        nbytes = min(self.codec._long_chunk_size, most_nbytes)
        return self if self.uses_items or nbytes <= self.chunk_size else replace(self, chunk_size=nbytes)

    @cached_property
    def slot_size(self) -> int:
        return slot_size(self.codec, self.chunk_size, self.container.trailer_nbytes)

    def scratch_size_on(self, device: Device) -> int:
        """What the encoder needs for a chunk."""
        return self.codec.scratch_size(1, self.chunk_size) if device.runs_kernels else 0

    def decoding_scratch_size_on(self, device: Device) -> int:
        """What the decoder can use for a chunk. A container that plans its kernels itself gives the codec none."""
        has_use = device.runs_kernels and not self.container.header_nbytes
        return self.codec._decoding_scratch_size(self.chunk_size) if has_use else 0

    @cached_property
    def max_record_size(self) -> int:
        return self.container.max_record_size(self.chunk_size)

    @property
    def _typed_steps(self) -> tuple[Filter | NumericCodec, ...]:
        return self.filters or ((self.codec,) if isinstance(self.codec, NumericCodec) else ())

    def _with_whole_items(self) -> Self:
        """Check that a chunk is whole items or groups. Otherwise they would begin at another phase in each chunk."""
        for step in self._typed_steps:
            items = step._group_items if isinstance(step, NumericCodec) else 1
            nbytes, unit = items * ITEM_TYPES[step.dtype or BYTES.name].nbytes, "item" if items == 1 else "group"
            if self.chunk_size % nbytes:
                wanted = f"a multiple of {nbytes}, the {unit} size of {step.dtype or BYTES.name}"
                raise UsageError(f"the chunk size of {step.name} must be {wanted}, not {self.chunk_size}")
        return self


def slot_size(codec: Codec, chunk_size: int, trailer_nbytes: int = 0) -> int:
    """The room that the codec gets for a chunk."""
    return round_up(codec.max_encoded_size(chunk_size) + trailer_nbytes, SLOT_ALIGNMENT)


def wrong_chunk_size(name: str, largest: int, given: object) -> UsageError:
    limits = f"from {format_size(MIN_CHUNK_SIZE)} to {format_exact_size(largest)}"
    return UsageError(f"the chunk size of {name} must be {limits}, not {given}")


def resolve_filters(filters: Iterable[str | Filter] | str | Filter | None) -> tuple[Filter, ...]:
    if filters is None:
        return ()
    if isinstance(filters, set | frozenset):
        raise UsageError("filters apply in order, so give a list of them and not a set")
    steps = filters if isinstance(filters, Iterable) and not isinstance(filters, str | bytes) else [filters]
    return tuple(step if isinstance(step, Filter) else get_filter(step) for step in steps)


def _takes_bytes(codec: Codec) -> bool:
    return not isinstance(codec, NumericCodec) or (isinstance(codec, Ans) and codec.dtype in (None, BYTES.name))
