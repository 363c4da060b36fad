"""The contract of a container."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.cuda.device import Array, HostBytes


class Listing(NamedTuple):
    """What the host knows of a batch's records: the start of each, where it lies, and where it is to be decoded."""

    headers: HostBytes
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    places: NDArray[np.int64]
    capacities: NDArray[np.int64]


class Container(ABC):
    """A file is a head, one record for each chunk, and a tail.

    A record depends on its chunk alone, so a file's bytes do not depend on how it was cut into batches.
    `encode` and `decode` only enqueue work on the batches' device.
    """

    name: ClassVar[str]
    suffix: ClassVar[str]
    max_chunk_size: ClassVar[int]
    trailer_nbytes: ClassVar[int] = 0
    """The room that it needs in each of the codec's slots."""
    header_nbytes: ClassVar[int] = 0
    """If it is not 0, `decode` plans its kernels on the host from so much of each record, and so needs `knowing`."""
    omits_erased_chunks: ClassVar[bool] = False
    """Whether a chunk that is erased whole has no record. Otherwise its record holds zeros, for stock tools."""

    def head(self, chunk_size: int) -> bytes:
        return b""

    def tail(self) -> bytes:
        return b""

    @abstractmethod
    def max_record_size(self, chunk_size: int) -> int: ...

    def record_ends(self, data: memoryview, next_size: int) -> Iterable[int]:
        """Where the record that `data` starts with may end, for a reader that has no index.

        A record of `next_size` decoded bytes follows it. The data may be damaged, which may raise a `DamageError`.
        """
        return ()

    def knowing(self, listing: Listing) -> Self:
        """The container that decodes those records. It works in their buffer, which needs room for the chunks too."""
        return self

    @abstractmethod
    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        """Lay the records end to end in `records.data` and set its tables.

        `encoded` is the codec's output. `scratch` is for the codec alone, and may overlap the records.
        """

    @abstractmethod
    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output, scratch: Array = None) -> None:
        """Decode the records into `out`.

        `payloads` shares the records' buffer, and has tables that this call may set. `scratch` is for the codec.
        """
