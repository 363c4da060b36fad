"""What a format's reader does.

It runs ahead and cuts the file into parts. Those that depend on no others are decoded in batches, by the lanes.
Then every part is finished, in the order of the file: that is where a library decodes the rest, and where
checksums that span parts are kept.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, NamedTuple

from shardpress.codecs.containers.container import Container
from shardpress.codecs.zstd.frames import MAGIC_NBYTES, SKIPPABLE_MAGICS
from shardpress.errors import DamageError
from shardpress.formats.single_file.readers.cursor import Cursor
from shardpress.sizes import MIB
from shardpress.storage.files import Buffer

LONE_NBYTES = MIB  # one warp is far slower than one core, so a larger file of one piece is left to the library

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
    """The most bytes that such a record decodes to."""


class Reader(ABC):
    codec: ClassVar[str]
    magics: ClassVar[tuple[bytes, ...]]

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """Cut the file into parts. It may raise, as if the next part had failed."""

    def _take(self, nbytes: int, finish: Finish, container: Container | None = None, capacity: int = 0) -> Part:
        return Part(self._cursor.at, self._cursor.take(nbytes), finish, container, capacity)

    def _is_lone(self, nbytes: int, capacity: int) -> bool:
        return capacity > LONE_NBYTES and not self._cursor.at and len(self._cursor.peek(nbytes + 1)) <= nbytes

    def _skip_frame(self) -> None:
        """Pass a skippable frame, as Zstandard and LZ4 both have them."""
        if self._cursor.peek_word() not in SKIPPABLE_MAGICS:
            raise foreign_bytes(self._cursor.at, self.codec)
        self._cursor.skip(MAGIC_NBYTES)
        self._cursor.skip(int.from_bytes(self._cursor.take(4), "little"))


def content_of(part: Part, decoded: memoryview | None) -> Iterable[Buffer]:
    """Finishes an independent part."""
    if decoded is None:
        raise damaged(part)
    return (decoded,)


def damaged(part: Part) -> DamageError:
    return DamageError(f"its {len(part.data)} bytes from byte {part.at} on do not decode, or fail their checksum")


def foreign_bytes(at: int, codec: str) -> DamageError:
    return DamageError(f"from byte {at} on it is not {codec}: those are trailing bytes, or a damaged or cut header")
