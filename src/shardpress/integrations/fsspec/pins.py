"""Opening a snapshot, and finding the very same one again in another process."""

import errno
import hashlib
from functools import partial
from typing import NamedTuple

from shardpress.errors import EntryNotFoundError, ReplacedError, StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import parse_root, read_root_bytes
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.root import digest_of
from shardpress.integrations.fsspec.places import Place
from shardpress.retry import retrying

KEPT_READERS = 8


class View(NamedTuple):
    """A snapshot as one root lists it. What that shows never changes, so its reader is never stale."""

    place: Place
    device: str
    root: str
    snapshot: str


class Pin(NamedTuple):
    """All that a pickle says of a dataset. The last two tell the snapshot from a later one of its name."""

    view: View
    shown: str
    origin: str
    generation: int

    @property
    def token(self) -> str:
        return token_of(self.shown, self.origin, self.view.root, self.view.snapshot)


# Each URL that is opened, and each task of Dask, makes a file system. They share pages, indexes and chunks by these.
_readers: dict[View, tuple[Pin, DatasetReader]] = {}


def token_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def open_snapshot(place: Place, at: str | None, device: str) -> tuple[Pin, DatasetReader]:
    """Open a snapshot of the dataset as it is now. If this process has it open, that costs one read of the root."""
    storage = place.storage()
    found = retrying(partial(read_root_bytes, storage))
    if found and (root := parse_root(found)):
        name = layout.root_copy_name(root.generation, digest_of(found), root.version)
        if known := _readers.get(View(place, device, name, root.latest.name if at is None else at)):
            return known
    try:
        reader = DatasetReader(storage, device, at)
    except (EntryNotFoundError, StorageError) as error:
        if found is None or isinstance(error, EntryNotFoundError):
            raise FileNotFoundError(errno.ENOENT, str(error)) from None
        raise
    manifest = reader.manifest
    view = View(place, device, manifest.root_copy, manifest.snapshot.name)
    return _keep(Pin(view, reader.location, manifest.root.origin, manifest.snapshot.generation), reader)


def reader_of(pin: Pin) -> DatasetReader:
    """Open a pinned snapshot. Its loss is no `FileNotFoundError`, which Zarr and others take for an empty chunk."""
    if known := _readers.get(pin.view):
        return known[1]
    try:
        found, reader = open_snapshot(pin.view.place, pin.view.snapshot, pin.view.device)
    except FileNotFoundError as error:
        raise ReplacedError(f"cannot open a pickled file system again: {error.strerror}") from None
    if (found.origin, found.generation) != (pin.origin, pin.generation):
        raise ReplacedError(f"the dataset {pin.shown!r} was replaced after this file system was opened")
    return _keep(pin, reader)[1]


def _keep(pin: Pin, reader: DatasetReader) -> tuple[Pin, DatasetReader]:
    """Keep a reader, and drop the oldest. It takes no lock, which a forked child could find held."""
    _readers[pin.view] = pin, reader
    for view in list(_readers)[:-KEPT_READERS]:
        _readers.pop(view, None)
    return pin, reader
