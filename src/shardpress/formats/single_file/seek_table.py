"""The table of frames that ends a file in Zstandard's seekable format, and our promise of it at the file's start."""

import struct

SKIPPABLE_HEADER = struct.Struct("<II")  # a magic, and the size of what follows
TABLE_MAGIC = 0x184D2A5E
ENTRY = struct.Struct("<II")  # a frame's stored and decoded size
FOOTER = struct.Struct("<IBI")  # the number of frames, flags, and a magic
FOOTER_MAGIC = 0x8F92EAB1
MAX_FRAMES = 1 << 27  # what the reference reader takes

_PROMISE = b"seek table ahead"
ANNOUNCEMENT = SKIPPABLE_HEADER.pack(0x184D2A5D, len(_PROMISE)) + _PROMISE


def table_ends(count: int) -> tuple[bytes, bytes]:
    """What comes before and after that many entries."""
    return SKIPPABLE_HEADER.pack(TABLE_MAGIC, count * ENTRY.size + FOOTER.size), FOOTER.pack(count, 0, FOOTER_MAGIC)
