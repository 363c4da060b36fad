"""The contract of a container."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from shardpress.codecs.batch import Batch, Output
from shardpress.codecs.codec import Codec
from shardpress.cuda.device import Array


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
    is_recordable: ClassVar[bool] = True
    """If not, `decode` waits for the device."""
    reuses_records: ClassVar[bool] = False
    """Whether `decode` works in the records' buffer, which must then have room for the decoded chunks."""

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

    @abstractmethod
    def encode(self, codec: Codec, chunks: Batch, encoded: Output, scratch: Array, records: Batch) -> None:
        """Lay the records end to end in `records.data` and set its tables.

        `encoded` is the codec's output. `scratch` is for the codec alone, and may overlap the records.
        """

    @abstractmethod
    def decode(self, codec: Codec, records: Batch, payloads: Batch, out: Output) -> None:
        """`payloads` shares the records' buffer, and has tables that this call may set."""
