"""A compressed file as a binary file object."""

import io
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from shardpress.cuda.device import Array
from shardpress.engine.devices import check_device_choice
from shardpress.errors import DamageError, StorageError, UsageError, checked_flag
from shardpress.operations.single_file.pulling import Pull
from shardpress.sizes import KIB, MIB
from shardpress.sources.places import Place, place_of
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BUFFER_NBYTES = 128 * KIB
NEAR_END_NBYTES = MIB
MOST_READ_NBYTES = 16 * MIB  # at a time, since a read takes its memory before it knows how much there is


def open_file(
    path: PathLike,
    *,
    allow_trailing: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> "FileReader":
    """Open a zstd, gzip, lz4 or snappy file from any tool, at a path or URL, to read its content.

    Damage raises a `DamageError` when the reading comes to it. So do other bytes after the data, as a
    `TrailingBytesError`, unless `allow_trailing` is true.

    `read(size)` first returns the bytes before any damage. Within 1 MiB of the end, `close` reads on, so that the
    checksum is checked. Each array from `device_buffers` is the caller's to keep, and ready on any stream. A read may
    fail if the file is replaced while it is open.
    """
    check_device_choice(device)
    place = place_of(path, StorageOptions(storage_options, path))
    return FileReader(_Content(place, device, checked_flag(allow_trailing, "allow_trailing")))


class _Content(io.RawIOBase):
    """A file's decoded bytes. It seeks as `gzip.open` does: forward by decoding, and backward by starting again."""

    mode = "rb"

    def __init__(self, place: Place, device: str, allow_trailing: bool) -> None:
        self._opening = place, device, allow_trailing
        self._position = 0
        self._open()

    def _open(self) -> None:
        self.pull = Pull(*self._opening)
        self._close_pull = weakref.finalize(
            self, self.pull.close
        )  # also at exit, before a library's threads are cut off
        self.name, self._piece, self._piece_at = self.pull.name, memoryview(b""), 0

    def _start_again(self) -> None:
        self.check_near_end()
        if not self._close_pull.alive:
            raise UsageError("the file is closed")
        self._close_pull()
        identity = self.pull.identity
        self._open()
        if self.pull.identity != identity:
            self._close_pull()
            raise StorageError(f"{self.name!r} changed while it was being read")

    def check_near_end(self) -> None:
        """Go on to the end if that is near. A reader of an archive stops at its end mark, before the checksum."""
        near = self._position + NEAR_END_NBYTES
        while self.pull.is_under_way and self.seekable() and self._piece_at + len(self._piece) < near:
            self._next_piece()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self.pull.can_be_repeated

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.seek(sys.maxsize)
        target = max(offset + (0 if whence == io.SEEK_SET else self._position), 0)
        if target < self._piece_at:
            self._start_again()
        while target > self._piece_at + len(self._piece) and self._next_piece():
            pass
        self._position = min(target, self._piece_at + len(self._piece))
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if not self._rest():
            self._next_piece()
        target = memoryview(buffer).cast("B")
        data = self._rest()[: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        with io.BytesIO() as whole:
            while rest := self._rest() or (self._next_piece() and self._rest()):
                self._position += whole.write(rest)
            return whole.getvalue()

    def next_on_gpu(self) -> Array | None:
        """Return the next bytes in an array of their own, or None at the end."""
        if rest := self._rest():
            array = self.pull.upload(rest)
        else:
            self._drop_piece()
            array = self.pull.next_on_gpu()
        self._position += 0 if array is None else array.size
        self._piece, self._piece_at = memoryview(b""), self._position
        return array

    def close(self) -> None:
        self._piece = memoryview(b"")
        if hasattr(self, "pull"):
            self._close_pull()
        super().close()

    def _rest(self) -> memoryview:
        return self._piece[self._position - self._piece_at :]

    def _drop_piece(self) -> None:
        self._piece, self._piece_at = memoryview(b""), self._piece_at + len(self._piece)
        self._position = self._piece_at

    def _next_piece(self) -> bool:
        self._drop_piece()
        self._piece = self.pull.next_on_host()
        return bool(self._piece)


class FileReader(io.BufferedReader):
    """A read of a given size that meets damage returns the bytes before it. The next read raises, or else `close`."""

    raw: _Content

    def __init__(self, raw: _Content) -> None:
        super().__init__(raw, BUFFER_NBYTES)
        self._whole_reads = threading.RLock()

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return super().read()
        pieces: list[bytes] = []
        try:
            with self._whole_reads:
                while size and (piece := self.read1(min(size, MOST_READ_NBYTES))):
                    pieces.append(piece)
                    size -= len(piece)
        except DamageError as error:
            self.raw.pull.put_off(error, bool(pieces))
        return b"".join(pieces)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        try:
            with self._whole_reads:
                while filled < len(target) and (nbytes := self.readinto1(target[filled:])):
                    filled += nbytes
        except DamageError as error:
            self.raw.pull.put_off(error, bool(filled))
        return filled

    def device_buffers(self) -> Iterator[Array]:
        """Yield the rest of the content as CuPy arrays of `uint8`. Each is the caller's, and ready on any stream."""
        if self.closed:
            raise UsageError("the file is closed")
        if buffered := self.raw.tell() - self.tell():
            yield self.raw.pull.upload(memoryview(self.read(buffered)))
        while (array := self.raw.next_on_gpu()) is not None:
            yield array

    def close(self) -> None:
        if self.closed:
            return
        try:
            if unseen := self.raw.pull.unseen:
                raise unseen
            self.raw.check_near_end()
        finally:
            super().close()
