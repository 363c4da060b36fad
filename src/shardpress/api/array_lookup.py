"""From a name to a dataset's arrays, and to the dicts and lists that they were saved in."""

from contextlib import suppress
from functools import partial
from typing import Any

from shardpress.api.load import Load
from shardpress.api.stored_array import StoredArray, load_of
from shardpress.errors import DamageError, EntryNotFoundError, UsageError
from shardpress.formats.dataset.entries import ARRAY, FILE, FOLDER, Entry, layout_of, tree_among
from shardpress.formats.dataset.entry_file import EntryFile
from shardpress.formats.dataset.links import resolve
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.formats.dataset.tree import loading, nodes
from shardpress.sources import npy


def array_named(reader: DatasetReader, name: str) -> StoredArray:
    if (entry := _entry_or_none(reader, name)) is None:
        _node_named(reader, name)
        raise UsageError(f"{name!r} is no array; load gives the dicts, lists and scalars")
    return _array_of(reader, entry)


def load_named(reader: DatasetReader, name: str | None, device: object, out: Any, library: str | None) -> Load[Any]:
    node = _node_named(reader, name)
    wanted, scalars = {}, set()
    for leaf, is_scalar, own_out in loading.leaves_of(node, out):
        if (entry := _entry_or_none(reader, leaf)) is None or (entry.kind != ARRAY and leaf != name):
            raise DamageError(f"the manifest is not valid: its tree names {leaf[:200]!r}, which is no array")
        wanted[leaf] = _array_of(reader, entry), own_out
        if is_scalar:
            scalars.add(leaf)
    return load_of(reader, wanted, device, library, scalars, lambda values: nodes.rebuild(node, values.__getitem__))


def _entry_or_none(reader: DatasetReader, name: str) -> Entry | None:
    with suppress(EntryNotFoundError):
        return resolve(reader, name)
    return None


def _node_named(reader: DatasetReader, name: str | None) -> nodes.Node:
    if name is not None and (entry := _entry_or_none(reader, name)) and entry.kind != FOLDER:
        return {nodes.ARRAY: name}
    whole = tree_among(partial(_entry_or_none, reader))
    if name is None:
        if whole is None:
            location = reader.location
            raise UsageError(f"{location!r} holds files and no arrays; name a .npy file, or use read")
        return {nodes.ARRAY: nodes.LONE_NAME} if whole is nodes.LONE_TREE else whole
    try:
        return loading.find(whole, name or "/")
    except KeyError:
        return {nodes.ARRAY: reader.entry(name).name}  # it is a folder, or this raises


def _array_of(reader: DatasetReader, entry: Entry) -> StoredArray:
    if entry.kind == ARRAY:
        return StoredArray(entry.name, reader, layout_of(entry), entry, 0)
    header = npy.parse_header(EntryFile(reader, entry).read(npy.MAX_HEADER_NBYTES)) if entry.kind == FILE else None
    if header is None or header.offset + header.layout.nbytes > entry.size:
        raise UsageError(f"{entry.name!r} is a {entry.kind}, and neither an array nor a whole .npy file without fields")
    return StoredArray(entry.name, reader, header.layout, entry, header.offset)
