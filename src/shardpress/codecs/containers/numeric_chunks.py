"""The chunks of our own codecs for numbers, end to end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardpress.codecs.containers.end_to_end import EndToEnd
from shardpress.codecs.numeric import HEADER_NBYTES, MAX_CHUNK_NBYTES


@dataclass(frozen=True)
class NumericChunks(EndToEnd):
    name = "numeric-chunks"
    suffix = ".num"
    max_chunk_size = MAX_CHUNK_NBYTES
    omits_erased_chunks = True  # `ans` would keep the low bytes of every zero

    def max_record_size(self, chunk_size: int) -> int:
        return HEADER_NBYTES + chunk_size

    def record_ends(self, data: memoryview, next_size: int) -> Iterator[int]:
        """A record does not hold its length, but the next one starts with the same item type, a mode and its size."""
        header = re.escape(bytes(data[:1])) + b"." + re.escape(next_size.to_bytes(HEADER_NBYTES - 2, "little"))
        return (match.start() for match in re.finditer(b"(?=%s)" % header, data, re.DOTALL))
