"""The few operations that the writing protocol needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, Literal

from shardpress.errors import DamageError
from shardpress.storage.access import Access
from shardpress.storage.files import StoredFile

Kind = Literal["folder", "other", "absent"]
Write = Callable[[Any], object]
"""Takes bytes, or an array of them."""


class MissingFileError(DamageError):
    pass


class Storage(ABC):
    """Names are relative to `location`. A `DamageError` from here says what is wrong, but not with which file."""

    location: str

    def path(self, name: str) -> str:
        return f"{self.location.rstrip('/')}/{name}"

    def peek(self, name: str, max_nbytes: int) -> bytes | None:
        """None if the file is missing, and no bytes if it cannot be what is expected there."""
        try:
            return self.read(name, max_nbytes)
        except MissingFileError:
            return None
        except DamageError:
            return b""

    def strict(self) -> "Storage":
        """One that never takes a failed read for damage. A writer would mend a file that another job relies on."""
        return self

    def access_of(self, names: Iterable[str]) -> Access:
        """What all those files allow. Storage that has no modes restricts nothing, here and in the next calls."""
        return Access()

    def restricted(self, access: Access) -> "Storage":
        """One whose new files and folders allow no more than that."""
        return self

    def like(self, name: str) -> "Storage":
        """One whose new files belong to that file's owner, and allow no more than it does."""
        return self

    def narrow(self, name: str) -> None:  # noqa: B027
        """Take from an existing file what a new one would not be given."""

    def privacy_of(self, name: str) -> dict[str, Any]:
        """The fields of a report that say how private the restriction has made that file."""
        return {}

    def claim(self, generation: int, draft: str) -> None:  # noqa: B027
        """Keep every rival that came earlier from promoting its root, unless `promote` is exclusive by itself."""

    @abstractmethod
    def real_location(self) -> str:
        """The same text for every way to spell `location`."""

    @abstractmethod
    def kind(self) -> Kind:
        """What is at `location`."""

    @abstractmethod
    def list(self, folder: str = "") -> list[str]: ...

    @abstractmethod
    def open(self, name: str) -> AbstractContextManager[StoredFile]: ...

    @abstractmethod
    def read(self, name: str, max_nbytes: int) -> bytes:
        """One version of the whole file, even while it is replaced."""

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def create(self, name: str) -> AbstractContextManager[Write]:
        """A new file, durable on success and removed on failure."""

    @abstractmethod
    def replace(self, name: str, data: bytes, generation: int) -> None: ...

    @abstractmethod
    def create_exclusively(self, name: str, data: bytes, generation: int) -> None:
        """Does nothing if the name is taken. The file appears whole or not at all."""

    @abstractmethod
    def promote(self, draft: str, name: str, expected: bytes | None, max_nbytes: int) -> bool:
        """Give a draft that name, if `peek` still finds what was expected there. Call it while `locked`."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def sync(self, folder: str = "") -> None: ...

    @abstractmethod
    def locked(self) -> AbstractContextManager[object]: ...
