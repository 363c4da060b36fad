"""An open dataset."""

import copy
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Self

from shardpress.coordinator.reports import CompressReport
from shardpress.cuda.device import HOST
from shardpress.dataset.entries import FILE, Entry
from shardpress.dataset.growth import GrowingManifest
from shardpress.dataset.layout import FORMAT_VERSION
from shardpress.dataset.manifest import Manifest
from shardpress.dataset.ranges import EntryFile, RangeReader
from shardpress.dataset.storage import Storage
from shardpress.engine.engine import PROCESS_ENGINES, check_device_choice
from shardpress.engine.lane import Lane
from shardpress.errors import EntryNotFoundError, UsageError
from shardpress.sizes import format_size, whole_number


class Dataset:
    """Made by `open` and `compress`. It holds no file open, and threads and processes may share it."""

    report: CompressReport | None
    """How it was written, if it came from `compress` or a `Job`."""

    def __init__(self, storage: Storage, device: str = "auto", report: CompressReport | None = None) -> None:
        check_device_choice(device)
        self._manifest = GrowingManifest(storage)
        self._reader = RangeReader(self._manifest, partial(_lane_for_reads, device))
        self.report = report

    @property
    def location(self) -> str:
        return self._manifest.current.storage.location

    @property
    def attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._manifest.current.root.attrs)

    @property
    def lossy(self) -> bool:
        """Whether some of it is stored within an error bound. The recipes in `info` have the bounds."""
        return self._manifest.current.root.lossy

    @cached_property
    def names(self) -> list[str]:
        """The files, sorted. `entries` has the folders and symlinks too."""
        return [entry.name for entry in self.entries() if entry.kind == FILE]

    def entries(self) -> Iterator[Entry]:
        return self._manifest.entries()

    def entry(self, name: str) -> Entry:
        if not isinstance(name, str):
            raise UsageError(f"an entry's name is a string, not {type(name).__name__}")
        return self._manifest.look_up(lambda manifest: manifest.entry(name))

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Like a file's `read`, it stops at the end of the entry."""
        with self.open(name) as file:
            file.seek(whole_number(offset, "offset"))
            return file.read(None if length is None else whole_number(length, "length"))

    def open(self, name: str) -> io.BufferedIOBase:
        """A seekable binary file."""
        entry = self.entry(name)
        if entry.kind != FILE:
            pointing = f" to {entry.target!r}" if entry.target else ""
            raise UsageError(f"{name!r} is a {entry.kind}{pointing}, not a file")
        return EntryFile(self._reader, entry)

    def info(self, *, shards: bool = False) -> dict[str, Any]:
        """What `shardpress info --json` prints."""
        return self._manifest.look_up(partial(self._describe, shards=shards))

    def _describe(self, manifest: Manifest, shards: bool) -> dict[str, Any]:
        root = manifest.root
        info = {
            "dataset": self.location,
            "version": FORMAT_VERSION,
            "generation": root.generation,
            "entries": manifest.entry_count,
            "shards": manifest.shard_count,
            "size": root.size,
            "stored_size": root.stored_size,
            "ratio": root.size / max(root.stored_size, 1),
            "recipes": [recipe.to_dict() for recipe in root.recipes],
            "recipe_totals": [total._asdict() for total in root.totals] if root.totals else None,
            "prefer": root.prefer or None,
            "lossy": root.lossy,
            "attrs": self.attrs,
        }
        if shards:
            info["shard_files"] = [manifest.storage.path(shard.file) for shard in manifest.shards()]
        return info

    def __contains__(self, name: str) -> bool:
        try:
            self.entry(name)
        except EntryNotFoundError:
            return False
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        manifest = self._manifest.current
        size = format_size(manifest.root.size)
        return f"<Dataset {self.location!r}: {manifest.entry_count} entries, {size}{', lossy' * manifest.root.lossy}>"


def _lane_for_reads(device: str) -> AbstractContextManager[Lane]:
    """`auto` is the CPU: it answers a range read sooner, and leaves the process free to fork."""
    return PROCESS_ENGINES.get(device).lane() if device == "gpu" else nullcontext(Lane(HOST))
