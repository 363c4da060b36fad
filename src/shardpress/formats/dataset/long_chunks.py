"""Reading parts of long chunks. Each is decoded only as far as it is wanted, and kept for the reads that follow."""

import os
import threading
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from shardpress.codecs.primitives.crc32 import crc32_on_cpu
from shardpress.cuda.device import HOST, HostBytes
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.sizes import KIB

if TYPE_CHECKING:
    from shardpress.codecs.zstd.on_cpu import FrameReader

MAX_SHORT_CHUNK_NBYTES = 128 * KIB  # a block of zstd, which is the least that it decodes
RECENT_CHUNKS = 8


class LongChunk:
    """The start of a chunk's decoded bytes. Those that were handed out never change, so threads may share it."""

    def __init__(self, stream: range) -> None:
        self._stream, self._lock = stream, threading.Lock()
        self._decoded = HOST.empty(0)
        self._unfinished: tuple[FrameReader, HostBytes] | None = None
        """The decoder, and the buffer that it fills."""

    def start(self, nbytes: int, reader: ShardReader, number: int, lane: Lane) -> HostBytes:
        """Return at least `nbytes` of the chunk with that number, or none if it is damaged, as `reader` then says."""
        if lane.device is HOST and reader.recipe.codec.name == "zstd" and not reader.recipe.filters:
            with self._lock, suppress(DamageError):  # decoding the whole chunk will describe the damage
                if self._decoded.size < nbytes:
                    self._decode_up_to(nbytes, reader, number)
        if (decoded := self._decoded).size >= nbytes:
            return decoded
        # The lock is not held here, since a lane may wait for the memory of a thread that wants this chunk too.
        parts: list[HostBytes] = [data.copy() for _, data in reader.read(lane, [self._stream])]
        if not parts:
            return HOST.empty(0)
        with self._lock:
            self._decoded, self._unfinished = parts[0], None
        return parts[0]

    def _decode_up_to(self, nbytes: int, reader: ShardReader, number: int) -> None:
        """The record has passed its checksum before any byte is decoded. The chunk's own is checked at its end."""
        from shardpress.codecs.zstd.on_cpu import FrameReader

        # It is taken out meanwhile, so that an error or an interrupt cannot leave a decoder at an unknown place.
        unfinished, self._unfinished, size = self._unfinished, None, len(self._stream)
        frame, buffer = unfinished or (FrameReader(reader.record(number), size), HOST.empty(size))
        frame.fill(buffer[self._decoded.size if unfinished else 0 : nbytes])
        if nbytes == size and crc32_on_cpu(buffer) != reader.checksum(number):
            raise DamageError("the chunk fails its checksum")
        self._decoded, self._unfinished = buffer[:nbytes], (frame, buffer) if nbytes < size else None


class KeptChunks:
    """The chunks that the process has used last, and those that an open file still holds."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Start afresh, as a forked child must, since another thread may have held a lock."""
        self._lock = threading.Lock()
        self._recent = deque[LongChunk](maxlen=RECENT_CHUNKS)
        self._by_key = WeakValueDictionary[Hashable, LongChunk]()

    def get(self, owner: Hashable, stream: range) -> LongChunk:
        with self._lock:
            chunk = self._by_key.setdefault((owner, stream), LongChunk(stream))
            with suppress(ValueError):
                self._recent.remove(chunk)
            self._recent.append(chunk)
        return chunk


KEPT_CHUNKS = KeptChunks()
os.register_at_fork(after_in_child=KEPT_CHUNKS.clear)
