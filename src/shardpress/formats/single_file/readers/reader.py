"""What a format's reader does.

It runs ahead and cuts the file into parts. Those that depend on no others are decoded in batches, by the lanes.
Then every part is finished, in the order of the file: that is where checksums that span parts are kept.

A long stream has no such parts. The reader offers it to a GPU, and has a library decode it if none takes it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, NamedTuple

from shardpress.codecs.containers.container import Container
from shardpress.codecs.zstd.frames import MAGIC_NBYTES, SKIPPABLE_MAGICS
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.formats.single_file.streams.stream import Stream
from shardpress.sizes import KIB, MIB
from shardpress.storage.files import Buffer

LONG_PIPE_NBYTES = 64 * MIB
OFFERED_NBYTES = 256 * KIB  # of a file's first frame; a library decodes a shorter one before the kernels have started
LATER_FRAME_FACTOR = 16  # there may be thousands, so each must surely gain
PIECE_NBYTES = 4 * MIB  # of a buffer that a library decodes into

NO_DATA = memoryview(b"")

Finish = Callable[["Part", memoryview | None], Iterable[Buffer]]
"""Given the part, and its content if a lane decoded it, it gives the content in pieces of bounded size, or raises."""


class Part(NamedTuple):
    at: int
    data: memoryview
    """The file's bytes from `at` on, in a buffer of the cursor's."""
    finish: Finish
    container: Container | None = None
    """The container that it is a record of, if it is independent."""
    capacity: int = 0
    """The most bytes that such a record decodes to, or those that a library has made of the part."""
    unseen_nbytes: int = 0
    """How much of the file a library has read for it by itself."""

    @classmethod
    def decoded(cls, at: int, data: memoryview, content: Buffer, unseen_nbytes: int = 0) -> "Part":
        """Make a part whose content the reader has got from a library, while earlier parts are being written."""
        return cls(at, data, lambda *_: (content,), None, len(content), unseen_nbytes)

    @property
    def is_decoded(self) -> bool:
        return self.container is None and self.capacity > 0


class Reader(ABC):
    codec: ClassVar[str]
    magics: ClassVar[tuple[bytes, ...]]

    def __init__(self, cursor: Cursor, threads: int) -> None:
        """Read from the cursor on. A library may use that many threads."""
        self._cursor, self._threads = cursor, threads
        self.stored_size = cursor.source.size
        self.doubt: str | None = None
        """Once all parts are sound: why the file may be cut or damaged all the same."""
        self.is_only_checked = False
        """Whether nobody looks at the content. A library's may then come as other bytes of the same number."""

    @abstractmethod
    def parts(self) -> Iterator[Part | Stream]:
        """Cut the file into parts. It may raise, as if the next part had failed.

        A stream is decoded, or passed over, before the next part is asked for.
        """

    def lasts_over(self, seconds: float) -> bool:
        """Guess whether a library would take that long over the rest of the file. A pipe does if it fills a buffer."""
        nbytes = int(max(seconds, 0) * self._speed())
        return self._cursor.has_over(min(nbytes, LONG_PIPE_NBYTES) if self._cursor.source.size is None else nbytes)

    def _offered_nbytes(self, frame_at: int) -> int:
        return OFFERED_NBYTES * (LATER_FRAME_FACTOR if frame_at else 1)

    def _speed(self) -> float:
        """About how many stored bytes the library decodes in a second."""
        return 200e6

    def _take(self, nbytes: int, finish: Finish, container: Container | None = None, capacity: int = 0) -> Part:
        return Part(self._cursor.at, self._cursor.take(nbytes), finish, container, capacity)

    def _skip_frame(self) -> bool:
        """Pass a skippable frame, as Zstandard and LZ4 both have them. Return False if there is none."""
        if self._cursor.peek_word() not in SKIPPABLE_MAGICS:
            return False
        self._cursor.skip(MAGIC_NBYTES)
        self._cursor.skip(int.from_bytes(self._cursor.take(4), "little"))
        return True

    def _note_trailing(self, at: int) -> None:
        """Stop at bytes that start nothing of the format. The start of a magic is a cut, though."""
        cursor = self._cursor
        if at == cursor.at and any(magic.startswith(cursor.peek(len(magic))) for magic in self.magics):
            raise cursor.cut_short()
        size = "" if cursor.source.size is None else f" of {cursor.source.size}"
        self.doubt = f"from byte {at}{size} on it is not {self.codec}"


def content_of(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
    """Finishes an independent part."""
    if decoded is None:
        raise damaged(part)
    return (decoded,)


def damaged(part: Part) -> DamageError:
    return DamageError(f"its {len(part.data)} bytes from byte {part.at} on do not decode, or fail their checksum")
