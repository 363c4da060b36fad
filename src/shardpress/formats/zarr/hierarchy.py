"""The groups above what is written."""

import warnings
from typing import Any

import zarr

from shardpress.errors import DamageError, StorageError
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.turns import metadata_turn
from shardpress.storage.paths import joined
from shardpress.untrusted import parse_object

METADATA = "zarr.json"
V2_METADATA = (".zarray", ".zgroup", ".zmetadata")


def check_parents(location: Location) -> None:
    for path in _parents(location):
        shown, document = location.root.shown(path), _document(location, path)
        if document is not None and document.get("node_type") != "group":
            raise StorageError(f"{shown!r} is an array, so nothing can be stored under it")
        if document is None and any(location.root.read(joined(path, name)) is not None for name in V2_METADATA):
            raise StorageError(f"{shown!r} is of Zarr v2, so a v3 array cannot be stored under it")


def update_parents(location: Location, is_dataset: bool) -> None:
    """Make the missing parent groups, and renew consolidated metadata, which would give readers the old shapes."""
    documents = {path: _document(location, path) for path in _parents(location)}
    with location.root.filesystem.explained("write the groups above", location.objects.path):
        for path, document in documents.items():
            if document is None:
                zarr.open_group(location.store, path=path, mode="a", zarr_format=3)
        for path, document in reversed(documents.items()):
            is_expected = is_dataset and not path and location.store.supports_deletes  # xarray looks at the root
            if document.get("consolidated_metadata") if document else is_expected:
                with metadata_turn(location.root.under(path)):
                    consolidate(location.store, path)


def groups_around(location: Location) -> dict[str, tuple[int, bool]]:
    """Return the Zarr format of each group at or above the place, and whether it is consolidated. The root is first."""
    found = {}
    for path in (*_parents(location), location.path):
        document, objects = _document(location, path), location.root.under(path)
        if document and document.get("node_type") == "group":
            found[path] = 3, bool(document.get("consolidated_metadata"))
        elif document is None and objects.read(".zgroup") is not None:
            found[path] = 2, objects.read(".zmetadata") is not None
    return found


def consolidate(store: Any, path: str, zarr_format: int = 3) -> None:
    if store.supports_consolidated_metadata:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            warnings.filterwarnings("ignore", r"Object at \.shardpress-")  # our locks and drafts
            zarr.consolidate_metadata(store, path=path, zarr_format=zarr_format)


def _parents(location: Location) -> list[str]:
    names = location.path.split("/") if location.path else []
    return ["/".join(names[:depth]) for depth in range(len(names))]


def _document(location: Location, path: str) -> dict[str, Any] | None:
    key = joined(path, METADATA)
    data = location.root.read(key)
    try:
        return None if data is None else parse_object(data)
    except DamageError as error:
        raise DamageError(f"{location.root.shown(key)!r} is damaged: {error}") from None
