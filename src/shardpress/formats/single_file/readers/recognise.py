"""Telling a file's format from its first bytes."""

from shardpress.codecs.zstd.frames import SKIPPABLE_MAGICS
from shardpress.formats.single_file.readers.cursor import READ_NBYTES, Cursor
from shardpress.formats.single_file.readers.gzip import GzipReader
from shardpress.formats.single_file.readers.lz4 import Lz4Reader
from shardpress.formats.single_file.readers.reader import Reader
from shardpress.formats.single_file.readers.snappy import SnappyReader
from shardpress.formats.single_file.readers.zstd import ZstdReader
from shardpress.formats.single_file.seek_table import SKIPPABLE_HEADER

READERS: list[type[Reader]] = [ZstdReader, GzipReader, Lz4Reader, SnappyReader]


def reader_for(cursor: Cursor, threads: int) -> Reader | None:
    """Choose by the magic. Zstandard and LZ4 share their skippable frames, so what follows those decides."""
    start = rest = cursor.peek(READ_NBYTES)
    while len(rest) >= SKIPPABLE_HEADER.size and (header := SKIPPABLE_HEADER.unpack_from(rest))[0] in SKIPPABLE_MAGICS:
        rest = rest[SKIPPABLE_HEADER.size + header[1] :]
    if len(rest) < len(start):
        return Lz4Reader(cursor, threads) if _starts_like(Lz4Reader, rest) else ZstdReader(cursor, threads)
    return next((kind(cursor, threads) for kind in READERS if _starts_like(kind, start)), None)


def _starts_like(kind: type[Reader], data: memoryview) -> bool:
    return any(data[: len(magic)] == magic for magic in kind.magics)
