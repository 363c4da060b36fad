"""How a shard's bytes are made."""

from dataclasses import dataclass
from typing import Any, Self

from shardpress.codecs.batch import SLOT_ALIGNMENT
from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.container import Container
from shardpress.codecs.registry import CONTAINERS, resolve_codec, stored_codec, stored_container
from shardpress.cuda.device import Device
from shardpress.errors import UnsupportedError, UsageError
from shardpress.sizes import KIB, format_exact_size, format_size, parse_size
from shardpress.untrusted import count_field, field, require

DEFAULT_CHUNK_SIZE = 64 * KIB
MIN_CHUNK_SIZE = 256


@dataclass(frozen=True)
class Recipe:
    codec: Codec
    container: Container
    chunk_size: int

    @classmethod
    def from_options(cls, codec: str | Codec | None, chunk_size: int | str | None) -> Self:
        chosen = resolve_codec(codec)
        container = CONTAINERS[chosen._container]
        largest = container.max_chunk_size
        nbytes = min(DEFAULT_CHUNK_SIZE, largest) if chunk_size is None else parse_size(chunk_size, "the chunk size")
        if not MIN_CHUNK_SIZE <= nbytes <= largest:
            limits = f"from {format_size(MIN_CHUNK_SIZE)} to {format_exact_size(largest)}"
            raise UsageError(f"the chunk size of {chosen.name} must be {limits}, not {chunk_size}")
        return cls(chosen, container, nbytes)

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Self:
        if filters := field(record, "filters", list):
            raise UnsupportedError(f"the filter {filters[0]!r} is unknown to this release of shardpress")
        stored = field(record, "codec", dict)
        codec = stored_codec(field(stored, "name", str), field(stored, "version", int), field(stored, "options", dict))
        container = stored_container(field(record, "container", str))
        require(container.name == codec._container, f"{codec.name} is never in the container {container.name}")
        chunk_size = count_field(record, "chunk_size", container.max_chunk_size)
        require(chunk_size, "the chunk size is 0")
        return cls(codec, container, chunk_size)

    def to_dict(self) -> dict[str, Any]:
        codec = self.codec.to_dict()
        return {"filters": [], "codec": codec, "container": self.container.name, "chunk_size": self.chunk_size}

    @property
    def slot_size(self) -> int:
        """The room that the codec gets for a chunk."""
        bound = self.codec.max_encoded_size(self.chunk_size)
        return bound + -bound % SLOT_ALIGNMENT

    def scratch_size_on(self, device: Device) -> int:
        """What the encoder needs for a chunk."""
        return self.codec.scratch_size(1, self.chunk_size) if device.runs_kernels else 0

    @property
    def max_record_size(self) -> int:
        return self.container.max_record_size(self.chunk_size)
