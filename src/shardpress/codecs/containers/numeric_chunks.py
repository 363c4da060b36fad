"""The chunks of our own codecs for numbers, end to end."""

from dataclasses import dataclass

from shardpress.codecs.codec import Codec
from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.numeric import HEADER_NBYTES, MAX_CHUNK_NBYTES


@dataclass(frozen=True)
class NumericChunks(EndToEnd):
    name = "numeric-chunks"
    suffix = ".num"
    max_chunk_size = MAX_CHUNK_NBYTES

    def tail(self) -> bytes:
        return b""

    def max_record_size(self, chunk_size: int) -> int:
        return HEADER_NBYTES + chunk_size

    def _record_codec(self, codec: Codec) -> Codec:
        return codec
