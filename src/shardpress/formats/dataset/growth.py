"""Keeping a dataset open while jobs append to it, which deletes its old pages."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from shardpress.errors import ReplacedError, UsageError
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.storage import Storage
from shardpress.retry import retrying

T = TypeVar("T")


class GrowingManifest:
    """The manifest of a dataset that may be appended to. It moves on to a newer root only when it must."""

    def __init__(self, storage: Storage) -> None:
        self.current = retrying(lambda: Manifest(storage))

    def look_up(self, question: Callable[[Manifest], T]) -> T:
        while True:
            manifest = self.current
            try:
                return retrying(partial(question, manifest))
            except ReplacedError as error:
                self._move_on(manifest, error)

    def entry(self, name: str) -> Entry:
        if not isinstance(name, str):
            raise UsageError(f"an entry's name is a string, not {type(name).__name__}")
        return self.look_up(lambda manifest: manifest.entry(name))

    def entries(self) -> Iterator[Entry]:
        last = ""
        while True:
            manifest = self.current
            try:
                for entry in manifest.entries():
                    if entry.name > last:
                        last = entry.name
                        yield entry
                return
            except ReplacedError as error:
                self._move_on(manifest, error)

    def _move_on(self, manifest: Manifest, error: ReplacedError) -> None:
        if (grown := manifest.grown()) is None:
            raise error
        self.current = grown
