"""An open dataset."""

import copy
import io
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from shardpress.cuda.discovery import is_installed
from shardpress.engine.devices import check_device_choice
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import ARRAY, FILE, Entry, tree_among
from shardpress.formats.dataset.entry_file import EntryFile
from shardpress.formats.dataset.links import resolve
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.page import count_rows
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.dataset.tree.nodes import LONE_NAME, XARRAY_KEY, children_of
from shardpress.sizes import format_size, whole_number

if TYPE_CHECKING:
    from shardpress.api.job import Job
    from shardpress.api.stored_array import StoredArray
    from shardpress.jobs.reports import CompressReport


class Dataset:
    """A dataset that `open` or `compress` gave. It holds no file open, and threads and processes may share it."""

    report: "CompressReport | None"
    """How it was written, if it came from `compress` or a `Job`."""

    def __init__(
        self, storage: Storage, device: str = "auto", at: str | None = None, report: "CompressReport | None" = None
    ) -> None:
        check_device_choice(device)
        self._reader = DatasetReader(storage, device, at)
        self.report = report

    @property
    def location(self) -> str:
        return self._reader.location

    @property
    def snapshot(self) -> str:
        """The name of the snapshot that it shows."""
        return self._reader.manifest.snapshot.name

    def snapshots(self) -> list[dict[str, Any]]:
        """What `shardpress snapshots --json` prints: all of the dataset's, oldest first."""
        return [
            {"name": own.name, "time_ns": own.time_ns, "entries": own.entry_count, "size": own.size}
            | {"added_size": own.added_size, "attrs": copy.deepcopy(own.attrs)}
            for own in self._reader.look_up(Manifest.snapshots)
        ]

    @property
    def attrs(self) -> dict[str, Any]:
        return copy.deepcopy(self._reader.manifest.snapshot.attrs)

    @property
    def lossy(self) -> bool:
        """Whether some of it is stored within an error bound. The recipes in `info` have the bounds."""
        return self._reader.manifest.root.lossy

    @cached_property
    def names(self) -> list[str]:
        """The files and arrays, sorted. `entries` has the other kinds too."""
        return [entry.name for entry in self.entries() if entry.kind in (FILE, ARRAY)]

    def entries(self) -> Iterator[Entry]:
        return self._reader.entries()

    def entry(self, name: str) -> Entry:
        return self._reader.entry(name)

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        """Return bytes of an entry. Like a file's `read`, it stops at the entry's end."""
        with self.open(name) as file:
            file.seek(whole_number(offset, "offset"))
            return file.read(None if length is None else whole_number(length, "length"))

    def open(self, name: str) -> io.BufferedIOBase:
        """A seekable binary file. Links that stay inside the dataset are followed."""
        entry = resolve(self._reader, name)
        if entry.kind not in (FILE, ARRAY):
            raise UsageError(f"{name!r} is a {entry.kind}, not a file")
        return EntryFile(self._reader, entry)

    def load(self, name: str | None = None, *, device: Any = None, out: Any = None, library: str | None = None) -> Any:
        """An array or a `.npy` file; or the nested dicts and lists of that name; or without one, all that was saved.

        `device` is "cpu", the default, "gpu" or a name such as "cuda:1". `out` is filled instead, wherever it lies,
        and is nested like the result. `library` is "numpy", which on a GPU gives CuPy, "torch" or "jax". By default it
        is the one that an array was saved from, if the program has imported that.

        An xarray object comes back as such, unless `name`, `out` or `library` asks for its arrays as they are stored.
        """
        from shardpress.api.array_lookup import load_named

        if name is None and out is None and library is None and self._holds_xarray and is_installed("xarray"):
            from shardpress.api.xarray_objects import StoredXarray

            return StoredXarray.of(self._reader).load(device)
        return load_named(self._reader, name, device, out, library).run()

    @property
    def _holds_xarray(self) -> bool:
        return XARRAY_KEY in dict(children_of(tree_among(self._reader.find)))

    def submit_load(
        self, name: str | None = None, *, device: Any = None, out: Any = None, library: str | None = None
    ) -> "Job[Any]":
        """Start a `load`, and return its job. Leave `out` alone until that has ended."""
        from shardpress.api.array_lookup import load_named

        return load_named(self._reader, name, device, out, library).submit()

    def to_dask(self, name: str = LONE_NAME, *, device: Any = "cpu", chunks: Any = None) -> Any:
        """A lazy Dask array of NumPy blocks, or of CuPy blocks on the GPU of whichever worker computes them."""
        from shardpress.api.dask_arrays import as_dask_array

        return as_dask_array(self[name], device, chunks, self._reader.manifest.root.origin)

    def __getitem__(self, name: str) -> "StoredArray":
        from shardpress.api.array_lookup import array_named

        return array_named(self._reader, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def info(self, *, shards: bool = False) -> dict[str, Any]:
        """What `shardpress info --json` prints."""
        return self._reader.look_up(partial(self._describe, shards=shards))

    def _describe(self, manifest: Manifest, shards: bool) -> dict[str, Any]:
        root, snapshot = manifest.root, manifest.snapshot
        info = {
            "dataset": self.location,
            "version": root.version,
            "generation": root.generation,
            "snapshot": snapshot.name,
            "snapshots": count_rows(root.snapshot_pages) + 1,
            "entries": snapshot.entry_count,
            "shards": manifest.shard_count,
            "size": snapshot.size,
            "stored_size": root.stored_size,
            "ratio": snapshot.size / max(root.stored_size, 1),
            "recipes": [recipe.to_dict() for recipe in root.recipes],
            "recipe_totals": [total._asdict() for total in root.totals] if root.totals else None,
            "prefer": root.prefer or None,
            "lossy": root.lossy,
            "bounds": self._bounds(),
            "attrs": self.attrs,
        }
        if shards:
            info["shard_files"] = sorted(manifest.storage.shown(shard.file) for shard in manifest.shards())
        return info

    def _bounds(self) -> dict[str, dict[str, float | None]]:
        """An exact dataset is described by its root alone, so no page is read for it."""
        if not (self.lossy and tree_among(self._reader.find)):
            return {}
        from shardpress.api.recorded_bounds import recorded_bounds

        return recorded_bounds(self._reader)

    def __contains__(self, name: str) -> bool:
        return self._reader.find(name) is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close."""

    def __repr__(self) -> str:
        manifest = self._reader.manifest
        size = format_size(manifest.snapshot.size)
        entries = "1 entry" if manifest.snapshot.entry_count == 1 else f"{manifest.snapshot.entry_count} entries"
        return f"<Dataset {self.location!r}: {entries}, {size}{', lossy' * manifest.root.lossy}>"
