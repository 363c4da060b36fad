"""What a single file has around its records. With no index beside it, that must show if any of them is lost."""

import struct
from collections.abc import Callable

import numpy as np

from shardpress.codecs.containers.lz4_frame import Lz4Frame, checksum_of, xxh32
from shardpress.codecs.containers.one_stream import OneFrame, OneMember
from shardpress.codecs.containers.zstd_frames import ZstdFrames
from shardpress.codecs.zstd import frames
from shardpress.cuda.device import HostBytes
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.formats.single_file import seek_table
from shardpress.formats.single_file.lz4_header import checked_header
from shardpress.storage.files import Input


class Framing:
    """A shard's head and tail, which are all that BGZF and Snappy have. The records must be made from `content`."""

    wants_checksums = False
    """Whether `add` needs the CRC-32 of each chunk."""
    watch: Callable[[memoryview], object] | None = None
    """If there is one, it must be shown all the content, in order."""

    def __init__(self, recipe: Recipe, content: Input) -> None:
        self.content, self._recipe = content, recipe
        self.size = content.size
        """Of the content, if it is known before the head is written."""

    def head(self) -> bytes:
        return self._recipe.container.head(self._recipe.chunk_size)

    def add(self, chunks: ChunkTable) -> None:
        pass

    def tail(self) -> list[bytes]:
        return [self._recipe.container.tail()]


class _OneMember(Framing):
    """One gzip member. It ends in the CRC-32 of all the content, which follows from those of the chunks."""

    wants_checksums = True
    _checksum = _size = 0

    def add(self, chunks: ChunkTable) -> None:
        from zlib_ng.zlib_ng import crc32_combine

        sizes, _, checksums, _ = chunks.columns.tolist()
        for size, checksum in zip(sizes, checksums, strict=True):
            self._checksum, self._size = crc32_combine(self._checksum, checksum, size), self._size + size

    def tail(self) -> list[bytes]:
        return [*super().tail(), struct.pack("<II", self._checksum, self._size % (1 << 32))]


class _OneFrame(Framing):
    """One Zstandard frame, which declares its size if that is known.

    It ends in the XXH64 of all the content. That is a serial chain, so the CPU computes it.
    """

    def __init__(self, recipe: Recipe, content: Input) -> None:
        import xxhash

        super().__init__(recipe, content)
        self._hasher = xxhash.xxh64()
        self.watch = self._hasher.update

    def head(self) -> bytes:
        chunk_size, size = self._recipe.chunk_size, self.size
        return frames.long_header(min(chunk_size, size or chunk_size), size)

    def tail(self) -> list[bytes]:
        return [*super().tail(), frames.checksum_of(self._hasher)]


class _SeekableZstd(Framing):
    """Zstandard frames and their seek table.

    The table lists the announcement too, so that the stored sizes add up to each frame's offset.
    """

    def __init__(self, recipe: Recipe, content: Input) -> None:
        super().__init__(recipe, content)
        self._entries, self._chunks = [seek_table.ENTRY.pack(len(self.head()), 0)], 0
        _require_room(-(-(content.size or 0) // recipe.chunk_size))

    def head(self) -> bytes:
        return seek_table.ANNOUNCEMENT

    def add(self, chunks: ChunkTable) -> None:
        self._chunks += len(chunks)
        _require_room(self._chunks)
        sizes, stored_sizes, *_ = chunks.columns
        self._entries.append(np.stack([stored_sizes, sizes], axis=1).astype("<u4").tobytes())

    def tail(self) -> list[bytes]:
        header, footer = seek_table.table_ends(1 + self._chunks)
        return [header, *self._entries, footer]


def _require_room(chunks: int) -> None:
    if chunks >= seek_table.MAX_FRAMES:
        raise UsageError(f"a seek table lists fewer than {seek_table.MAX_FRAMES} chunks; use a larger chunk size")


class _CheckedLz4(Framing):
    """An LZ4 frame that declares its size, since a block's checksum leaves out the flag for a stored block.

    A pipe's size comes too late for that. It gets the checksum of all the content, a serial chain, from the CPU.
    """

    def __init__(self, recipe: Recipe, content: Input) -> None:
        super().__init__(recipe, _Hashed(content) if content.size is None else content)

    def head(self) -> bytes:
        return checked_header(self._recipe.chunk_size, self.content.size)

    def tail(self) -> list[bytes]:
        checksum = checksum_of(self.content.hasher) if isinstance(self.content, _Hashed) else b""
        return [*super().tail(), checksum]


class _Hashed(Input):
    def __init__(self, content: Input) -> None:
        self.name, self.hasher, self._content = content.name, xxh32(), content

    def read_into(self, buffer: HostBytes) -> int:
        nbytes = self._content.read_into(buffer)
        self.hasher.update(buffer[:nbytes].data)
        return nbytes


def framing_for(recipe: Recipe, content: Input) -> Framing:
    kinds: dict[str, type[Framing]] = {ZstdFrames.name: _SeekableZstd, Lz4Frame.name: _CheckedLz4}
    kinds |= {OneMember.name: _OneMember, OneFrame.name: _OneFrame}
    return kinds.get(recipe.container.name, Framing)(recipe, content)
