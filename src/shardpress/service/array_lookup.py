"""From a name to a dataset's arrays, and to the dicts and lists that they were saved in."""

from contextlib import suppress
from functools import partial
from typing import Any

from shardpress.arrays.libraries import NUMPY
from shardpress.coordinator import npy
from shardpress.dataset import tree
from shardpress.dataset.entries import ARRAY, FILE, FOLDER, Entry, layout_of, tree_among
from shardpress.dataset.entry_file import EntryFile
from shardpress.dataset.links import resolve
from shardpress.dataset.ranges import RangeReader
from shardpress.errors import DamageError, EntryNotFoundError, UsageError
from shardpress.service.stored_array import StoredArray, load_arrays


def array_named(reader: RangeReader, name: str) -> StoredArray:
    if (entry := _entry_or_none(reader, name)) is None:
        _node_named(reader, name)
        raise UsageError(f"{name!r} is no array; load gives the dicts, lists and scalars")
    return _array_of(reader, entry)


def load_named(reader: RangeReader, name: str | None, device: object, out: Any, library: str | None) -> Any:
    node = _node_named(reader, name)
    arrays: dict[str, tuple[StoredArray, Any]] = {}
    scalars: dict[str, tuple[StoredArray, Any]] = {}  # they stay on the host
    for leaf, is_scalar, own_out in tree.leaves_of(node, out):
        if (entry := _entry_or_none(reader, leaf)) is None or (entry.kind != ARRAY and leaf != name):
            raise DamageError(f"the manifest is not valid: its tree names {leaf[:200]!r}, which is no array")
        (scalars if is_scalar else arrays)[leaf] = _array_of(reader, entry), own_out
    loaded = load_arrays(arrays, device, library) | load_arrays(scalars, None, NUMPY)
    return tree.rebuild(node, loaded.__getitem__)


def _entry_or_none(reader: RangeReader, name: str) -> Entry | None:
    with suppress(EntryNotFoundError):
        return resolve(reader.manifest, name)
    return None


def _node_named(reader: RangeReader, name: str | None) -> tree.Node:
    if name is not None and (entry := _entry_or_none(reader, name)) and entry.kind != FOLDER:
        return {tree.ARRAY: name}
    whole = tree_among(partial(_entry_or_none, reader))
    if name is None:
        if whole is None:
            location = reader.manifest.current.storage.location
            raise UsageError(f"{location!r} holds files and no arrays; name a .npy file, or use read")
        return {tree.ARRAY: tree.LONE_NAME} if whole is tree.LONE_TREE else whole
    try:
        return tree.find(whole, name or "/")
    except KeyError:
        return {tree.ARRAY: reader.manifest.entry(name).name}  # it is a folder, or this raises


def _array_of(reader: RangeReader, entry: Entry) -> StoredArray:
    if entry.kind == ARRAY:
        return StoredArray(entry.name, reader, layout_of(entry), entry.offset)
    header = npy.parse_header(EntryFile(reader, entry).read(npy.MAX_HEADER_NBYTES)) if entry.kind == FILE else None
    if header is None or header.offset + header.layout.nbytes > entry.size:
        raise UsageError(f"{entry.name!r} is a {entry.kind}, and neither an array nor a whole .npy file without fields")
    return StoredArray(entry.name, reader, header.layout, entry.offset + header.offset)
