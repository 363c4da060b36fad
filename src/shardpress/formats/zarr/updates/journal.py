"""Replacing several metadata documents of a store that can only write them one by one.

The outermost comes last and is the commit, since readers of consolidated metadata see no other. A journal holds each
document as it was and as it will be, so that the next append can undo one that never got so far.
"""

import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from shardpress.errors import DamageError, ShardpressError
from shardpress.formats.zarr.locations import Location
from shardpress.formats.zarr.ownership import DOCUMENTS, DRAFT
from shardpress.formats.zarr.whole_arrays import WHOLE
from shardpress.retry import OUTSIDE_JOBS, heard_by, warn
from shardpress.untrusted import dump_json, parse_object, require

JOURNAL = f"{DRAFT}journal"
ENCODING = "latin-1"  # which takes any bytes


class _Entry(NamedTuple):
    key: str
    old: bytes | None
    new: bytes
    is_arrays: bool


def write_in_order(location: Location, documents: Mapping[str, bytes], of_arrays: Collection[str]) -> None:
    """Write the documents, whose keys are counted from the root. Those `of_arrays` hold the arrays' own shapes."""
    if not documents:
        return
    root, keys = location.root, sorted(documents, key=_rank)
    rows = [
        [
            posixpath.relpath(f"/{key}", f"/{location.path}"),
            _text(root.read(key)),
            _text(documents[key]),
            key in of_arrays,
        ]
        for key in keys
    ]
    try:
        location.objects.write(JOURNAL, dump_json({"documents": rows}))
        for key in keys:
            root.write(key, documents[key])
    except BaseException:
        is_committed = False
        with suppress(ShardpressError), heard_by(OUTSIDE_JOBS):  # also after the job was cancelled
            if not (is_committed := root.read(keys[-1]) == documents[keys[-1]]):  # only its answer may have been lost
                recover(location)
        if not is_committed:
            raise
    try:
        location.objects.delete(JOURNAL)
    except ShardpressError as error:
        warn(f"the append is complete, but its journal stays until the next one: {error}")


def is_unfinished(location: Location) -> bool:
    return bool(_to_undo(location, location.objects.read(JOURNAL)))


def recover(location: Location) -> bool:
    """Undo an append that stopped before its commit, and return whether there was one."""
    undone = _to_undo(location, journal := location.objects.read(JOURNAL))
    for entry in reversed(undone):
        if entry.old is None:
            location.root.delete(entry.key)
        else:
            location.root.write(entry.key, entry.old)
    if journal is not None:
        location.objects.delete(JOURNAL)
    return bool(undone)


def _to_undo(location: Location, journal: bytes | None) -> list[_Entry]:
    """Nothing is undone if the commit was made, or if another writer has changed an array since."""
    entries = _entries(location, journal) if journal else []
    now = {entry.key: location.root.read(entry.key) for entry in entries}
    arrays = [entry for entry in entries if entry.is_arrays]
    if not entries or any(now[entry.key] not in (entry.old, entry.new) for entry in arrays):
        return []
    if all(now[entry.key] == entry.new for entry in arrays) and now[entries[-1].key] != entries[-1].old:
        return []
    return [entry for entry in entries if now[entry.key] == entry.new]


def _entries(location: Location, journal: bytes) -> list[_Entry]:
    """Parse a journal.

    Entries above the root are left out, since the store may have been named by a longer path when it was written.
    """
    try:
        entries = []
        for name, old, new, is_arrays in parse_object(journal)["documents"]:
            key = posixpath.normpath(posixpath.join(location.path, name))
            require(posixpath.basename(key) in (*DOCUMENTS, WHOLE) and key[0] != "/", "it names other files")
            entries.append(_Entry(key, None if old is None else old.encode(ENCODING), new.encode(ENCODING), is_arrays))
    except (DamageError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamageError(f"{location.objects.shown(JOURNAL)!r} is damaged: {error}") from None
    return [entry for entry in entries if not entry.key.startswith("../")]


def _rank(key: str) -> tuple[int, bool, bool]:
    return -key.count("/"), key.endswith(".zmetadata"), not key.endswith(WHOLE)


def _text(document: bytes | None) -> str | None:
    return None if document is None else document.decode(ENCODING)
