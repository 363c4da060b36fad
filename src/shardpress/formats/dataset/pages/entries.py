"""The columns of a page of entries, and the rules that they must keep."""

import bisect
import operator
import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import DamageError, UnsupportedError
from shardpress.formats.dataset.bases import are_extents
from shardpress.formats.dataset.entries import ARRAY, FILE, FOLDER, KINDS, SYMLINK, TREE, Entry, layout_of
from shardpress.formats.dataset.entry_table import ANY_GROUP, DETAILS, NANOSECONDS, ROW, EntryTable
from shardpress.formats.dataset.names import are_safe_names, are_safe_plain_names, is_path_text, is_safe_name
from shardpress.formats.dataset.pages.columns import dump_numbers, dump_texts, number_column, parse_columns
from shardpress.formats.dataset.pages.page import Node
from shardpress.formats.dataset.pages.reader import check_keys
from shardpress.formats.dataset.tree.nodes import TREE_NAME, check_tree
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.storage.access import NO_GROUP
from shardpress.untrusted import MAX_INT64, dump_json, field, list_field, parse_object, require

GROUP, MODELESS, OWNERLESS, SPARSE = "group", "modeless", "ownerless", "sparse"
STAMPS = ("ctime_ns", "inode")  # each is stored as its difference from the row before, modulo 2^64
NUMBER_COLUMNS = ("size", "gap", "offset", "mode", "mtime_ns", "uid", "gid", "link", *STAMPS)
TEXT_COLUMNS = ("name", "kind")
HEXADECIMAL = re.compile("(?:[0-9a-f]{2})*")
MAX_MODE, MAX_GROUP = 0o7777, (1 << 32) - 1


def dump(entries: EntryTable) -> tuple[bytes, str]:
    return _to_json(entries), entries.names.name(0)


def parse(leaf: Node, end: int, text: bytes) -> EntryTable:
    columns = parse_columns(NUMBER_COLUMNS, TEXT_COLUMNS, text)
    entries = _from_columns(columns, leaf.page.rows, end, is_of_version_1=leaf.page.is_of_version_1)
    check_keys(leaf, entries.names.name(0), entries.names.name(-1))
    return entries


def _to_json(entries: EntryTable) -> bytes:
    rows, placed = entries.rows, _placed_rows(entries)
    gaps = np.zeros(len(entries), np.int64)
    gaps[placed] = entries.offsets[placed] - np.append(0, (entries.offsets + entries.sizes)[placed][:-1])
    fits = np.abs(rows["seconds"], dtype=float).max(initial=0) < MAX_INT64 // NANOSECONDS  # as until the year 2262
    times = rows["seconds"].astype(np.int64 if fits else object) * NANOSECONDS + rows["nanoseconds"]
    dense = {
        "name": dump_texts(entries.names),
        "kind": dump_texts(Texts.of(KINDS)[rows["kind"]]),
        "gap": dump_numbers(gaps),
        **{key: dump_numbers(rows[key]) for key in ("size", "mode")},
        **{key: dump_numbers(rows[key]) for key in ("uid", "gid") if rows["has_owner"].any()},
        **{key: dump_numbers(rows[key]) for key in ["link"] if rows[key].any()},
        **{key: dump_numbers(np.diff(rows[key].astype(np.int64), prepend=0)) for key in STAMPS if rows[key].any()},
        "mtime_ns": dump_numbers(times) if fits else dump_json(times.tolist()),
    }
    details: dict[str, dict[str, Any]] = {key: {} for key in DETAILS}
    described = entries.details.nonzero()[0]
    for name, own in zip(entries.names[described].tolist(), entries.details[described], strict=True):
        for key, value in own.items():
            details[key][name] = value
    grouped = rows["group"] != ANY_GROUP
    sparse = {
        **details,
        GROUP: dict(zip(entries.names[grouped].tolist(), rows["group"][grouped].tolist(), strict=True)),
        MODELESS: np.flatnonzero(entries.are(FILE, FOLDER) & (rows["has_mode"] == 0)).tolist(),
        OWNERLESS: np.flatnonzero((rows["has_owner"] == 0) & rows["has_owner"].any()).tolist(),
        SPARSE: np.flatnonzero(rows["is_sparse"]).tolist(),
    }
    texts = dense | {key: dump_json(column) for key, column in sparse.items() if column}
    return b"{%b}" % b",".join(b'"%b":%b' % (key.encode(), text) for key, text in texts.items())


def _placed_rows(entries: EntryTable) -> Numbers:
    """The rows whose bytes are one range of the stream."""
    is_placed = entries.sizes > 0
    is_placed[entries.rows_with("extents")] = False
    return np.flatnonzero(is_placed)


def _from_columns(columns: dict[str, Any], count: int, end: int, *, is_of_version_1: bool = False) -> EntryTable:
    kinds, names, rows = _kinds_of(columns, count), _names_of(columns, count), np.zeros(count, ROW)
    entries = EntryTable(names, rows, _details_of(columns, names))
    rows["kind"], rows["group"] = kinds, _groups_of(columns, names)
    optional = {"uid": MAX_GROUP, "gid": MAX_GROUP, "link": MAX_INT64}
    for key, most in ({"size": MAX_INT64, "mode": MAX_MODE} | optional).items():
        if key in columns or key not in optional:
            rows[key] = numbers = number_column(columns, key, count)
            require(numbers.min() >= 0 and numbers.max() <= most, f"{key!r} is out of range")
    for key in columns.keys() & STAMPS:
        rows[key] = number_column(columns, key, count).cumsum()
    rows["has_mode"] = ~entries.are(ARRAY, TREE) & ~_listed(columns, MODELESS, count)
    rows["has_owner"] = ~_listed(columns, OWNERLESS, count) & ("uid" in columns and "gid" in columns)
    rows["is_sparse"] = _listed(columns, SPARSE, count)
    placed = _placed_rows(entries)
    if is_of_version_1:
        rows["offset"][placed] = number_column(columns, "offset", count)[placed]
    else:
        sizes = entries.sizes[placed]
        rows["offset"][placed] = (number_column(columns, "gap", count)[placed] + sizes).cumsum() - sizes

    nanoseconds = _times_of(columns, count)
    rows["seconds"], rows["nanoseconds"] = nanoseconds // NANOSECONDS, nanoseconds % NANOSECONDS

    claims_too_much = (entries.sizes > 0) & ~entries.are(FILE, ARRAY)
    claims_too_much[placed] |= ((entries.offsets < 0) | (entries.sizes > end - entries.offsets))[placed]
    for entry in entries[claims_too_much]:
        raise DamageError(f"the entry {entry.name[:200]!r} claims bytes that the shards do not hold")
    for entry in entries[~entries.are(FILE, FOLDER) | entries.details.astype(bool)]:
        if problem := _problem_with_details(entry, end):
            raise DamageError(f"the entry {entry.name[:200]!r} {problem}")
    return entries


def _names_of(columns: dict[str, Any], count: int) -> Texts:
    if isinstance(plain := columns.get("name"), Texts):
        if len(plain) == count and plain.rise() and are_safe_plain_names(plain):
            return plain
        columns = {"name": plain.tolist()}  # the checks below say what is wrong
    _check_names(names := list_field(columns, "name", str, count))
    return Texts.of(names)


def _kinds_of(columns: dict[str, Any], count: int) -> NDArray[Any]:
    """The place of each in `KINDS`."""
    if isinstance(plain := columns.get("kind"), Texts):
        if len(plain) == count and (places := Texts.of(sorted(KINDS)).find(plain)).min() >= 0:
            return np.argsort(KINDS)[places]
        columns = {"kind": plain.tolist()}
    if unknown := set(kinds := list_field(columns, "kind", str, count)).difference(KINDS):
        raise UnsupportedError(f"entries of kind {min(unknown)!r} are unknown to this release of shardpress")
    return np.frombuffer(bytes(map(KINDS.index, kinds)), np.uint8)


def _times_of(columns: dict[str, Any], count: int) -> NDArray[Any]:
    with suppress(DamageError):
        return number_column(columns, "mtime_ns", count)
    times = list_field(columns, "mtime_ns", int, count)
    require(max(max(times), ~min(times)) // NANOSECONDS <= MAX_INT64, "an entry has an impossible time")
    return np.array(times, object)


def _listed(columns: dict[str, Any], key: str, count: int) -> NDArray[np.bool_]:
    is_listed = np.zeros(count, np.bool_)
    is_listed[[row for row in (list_field(columns, key, int) if key in columns else ()) if 0 <= row < count]] = True
    return is_listed


def _check_names(names: list[str]) -> None:
    require(all(map(operator.lt, names, names[1:])), "its names are not sorted and distinct")
    if not are_safe_names(names):
        raise DamageError(
            f"the entry {next(name for name in names if not is_safe_name(name))[:200]!r} has an unsafe name"
        )


def check_readable(entries: EntryTable) -> None:
    """Read sorted entries back as a page, and raise what a reader would. Of many like arrays, one stands for all."""
    _check_names(entries.names.tolist())
    rows = entries.copy_of_rows()
    rows["offset"] = 0
    details = (repr(own and own | {"digest": None}) for own in entries.details)
    if distinct := {own: row for row, own in enumerate(zip(rows.tolist(), details, strict=True))}:
        _from_columns(parse_object(_to_json(entries[np.sort([*distinct.values()])])), len(distinct), MAX_INT64)


def _details_of(columns: dict[str, Any], texts: Texts) -> NDArray[np.object_]:
    details, keys = np.full(len(texts), None, object), list(filter(columns.__contains__, DETAILS))
    names = texts.tolist() if keys else []
    for key in keys:
        for name, value in field(columns, key, dict).items():
            if names[(row := bisect.bisect_left(names, name)) : row + 1] == [name] and value is not None:
                details[row] = (details[row] or {}) | {key: value}
    return details


def _groups_of(columns: dict[str, Any], names: Texts) -> list[int] | int:
    if GROUP not in columns:
        return ANY_GROUP
    groups = field(columns, GROUP, dict)
    are_numbers = set(map(type, groups.values())) <= {int}
    require(are_numbers and all(NO_GROUP <= group < MAX_GROUP for group in {*groups.values()}), "a group is not valid")
    return [groups.get(name, ANY_GROUP) for name in names.tolist()]


def _problem_with_details(entry: Entry, end: int) -> str | None:
    if entry.kind == SYMLINK and not (isinstance(entry.target, str) and is_path_text(entry.target)):
        return "has no valid target"
    if not isinstance(entry.attrs, dict | None):
        return "has impossible attrs"
    if not isinstance(entry.digest, str | None):
        return "has an impossible digest"
    if entry.xattrs is not None and not _are_xattrs(entry.xattrs):
        return "has impossible extended attributes"
    if entry.extents is not None and not are_extents(entry.extents, entry.size, end):
        return "claims bytes that the shards do not hold"
    if (entry.array is not None and entry.kind != ARRAY) or (entry.tree is not None and entry.kind != TREE):
        return "has the description of another kind"
    return _problem_with_description(entry) if entry.kind in (ARRAY, TREE) else None


def _are_xattrs(xattrs: object) -> bool:
    return isinstance(xattrs, dict) and all(
        is_path_text(name) and isinstance(value, str) and HEXADECIMAL.fullmatch(value) for name, value in xattrs.items()
    )


def _problem_with_description(entry: Entry) -> str | None:
    if not isinstance(getattr(entry, entry.kind), dict) or (entry.kind == TREE and entry.name != TREE_NAME):
        return f"is no valid {entry.kind}"
    try:
        if entry.kind == ARRAY:
            layout_of(entry)
        else:
            check_tree(entry.tree)
    except DamageError as error:
        return f"is no valid {entry.kind}: {error}"
    return None
