"""The few operations that the writing protocol needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shardpress.cuda.device import HostBytes
from shardpress.errors import DamageError

Kind = Literal["folder", "other", "absent"]
Write = Callable[[Any], object]
"""Takes bytes, or an array of them."""


class MissingFileError(DamageError):
    pass


@dataclass(frozen=True)
class StoredFile:
    size: int
    read_into: Callable[[HostBytes, int], int]
    """Fills the buffer from an offset, unless the file ends first, and returns the bytes read."""

    def read(self, nbytes: int, offset: int = 0) -> bytes:
        buffer = np.empty(nbytes, np.uint8)
        return buffer[: self.read_into(buffer, offset)].tobytes()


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
    def locked(self) -> AbstractContextManager[None]: ...
