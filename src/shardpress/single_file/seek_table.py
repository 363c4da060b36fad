"""The table of frames that ends a file in Zstandard's seekable format, and our promise of it at the file's start."""

import struct

import numpy as np
from numpy.typing import ArrayLike

from shardpress.errors import UsageError

SKIPPABLE_HEADER = struct.Struct("<II")  # a magic, and the size of what follows
TABLE_MAGIC = 0x184D2A5E
ENTRY = struct.Struct("<II")  # a frame's stored and decoded size
FOOTER = struct.Struct("<IBI")  # the number of frames, flags, and a magic
FOOTER_MAGIC = 0x8F92EAB1
MAX_FRAMES = 1 << 27  # what the reference reader takes

_PROMISE = b"seek table ahead"
ANNOUNCEMENT = SKIPPABLE_HEADER.pack(0x184D2A5D, len(_PROMISE)) + _PROMISE


class SeekTable:
    """It lists the announcement too, so that the stored sizes add up to each frame's offset."""

    def __init__(self) -> None:
        self._entries = [ENTRY.pack(len(ANNOUNCEMENT), 0)]
        self._count = 1

    def add(self, stored_sizes: ArrayLike, sizes: ArrayLike) -> None:
        entries = np.stack([stored_sizes, sizes], axis=1).astype("<u4")
        self._count += len(entries)
        check_room_for(self._count - 1)
        self._entries.append(entries.tobytes())

    def to_buffers(self) -> list[bytes]:
        header, footer = table_ends(self._count)
        return [header, *self._entries, footer]


def table_ends(count: int) -> tuple[bytes, bytes]:
    """What comes before and after that many entries."""
    return SKIPPABLE_HEADER.pack(TABLE_MAGIC, count * ENTRY.size + FOOTER.size), FOOTER.pack(count, 0, FOOTER_MAGIC)


def check_room_for(chunks: int) -> None:
    if chunks >= MAX_FRAMES:
        raise UsageError(f"a seek table lists fewer than {MAX_FRAMES} chunks; use a larger chunk size")
