"""Many entries as columns, so that a job spends no Python object or call on an ordinary one."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import repeat
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import HostBytes, address_of
from shardpress.errors import DamageError
from shardpress.formats.dataset.entries import FOLDER, KINDS, Entry
from shardpress.native.steps import Numbers, for_each
from shardpress.native.texts import ROWS_PER_THREAD, Rows, Texts, picked
from shardpress.storage.batches import Parts
from shardpress.untrusted import require

E = TypeVar("E", bound=Entry)

NANOSECONDS = 10**9
ANY_GROUP = -2  # for an entry whose `group` is None
DETAILS = ("target", "attrs", "array", "tree", "xattrs", "extents", "digest")
ROW = np.dtype(
    [(name, np.int64) for name in ("size", "offset", "seconds", "nanoseconds", "group", "link", "ctime_ns")]
    + [("inode", np.uint64), ("uid", np.uint32), ("gid", np.uint32), ("mode", np.int32)]
    + [(name, np.int8) for name in ("kind", "has_mode", "has_owner", "is_sparse")]
)
_OPAQUE_ROW = np.dtype((np.void, ROW.itemsize))
# A name of a thousand parts implies a thousand long names. These bound the memory that they may take.
IMPLIED_NAMES_FACTOR = 16
IMPLIED_NAMES_ALLOWANCE = 1 << 24


class Table:
    """A dataclass whose fields are columns of one length: NumPy arrays, or `Texts`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def concatenated(cls, tables: Sequence["Table"]) -> Self:
        if len(tables) == 1 and type(tables[0]) is cls:
            return tables[0]
        columns = ([getattr(table, key) for table in tables] for key in cls.__dataclass_fields__)
        return cls(*map(_concatenated, columns))

    def __getitem__(self, rows: Rows) -> Self:
        if not isinstance(rows, slice) and rows.dtype == np.bool_ and np.count_nonzero(rows) == len(rows):
            return self
        return type(self)(*picked(rows, *[getattr(self, key) for key in self.__dataclass_fields__]))


@dataclass(frozen=True, eq=False)
class EntryTable(Table):
    names: Texts
    rows: NDArray[np.void]
    """Of the type `ROW`. A kind is its place in `KINDS`."""
    details: NDArray[np.object_]
    """For each entry, a dict of those of its `DETAILS` that it has, or None if it has none."""

    @classmethod
    def of(cls, entries: Sequence[Entry], *further_columns: Any) -> Self:
        def row_of(entry: Entry) -> tuple[int, ...]:
            time, group = divmod(entry.mtime_ns, NANOSECONDS), ANY_GROUP if entry.group is None else entry.group
            numbers = (entry.size, entry.offset, *time, group, entry.link, *entry.stamp, *(entry.owner or (0, 0)))
            flags = (entry.has_mode, entry.owner is not None, entry.is_sparse)
            return *numbers, entry.mode, KINDS.index(entry.kind), *flags

        def details_of(entry: Entry) -> dict[str, Any] | None:
            return {key: value for key in DETAILS if (value := getattr(entry, key)) is not None} or None

        names, rows = Texts.of([entry.name for entry in entries]), np.array(list(map(row_of, entries)), ROW)
        return cls(names, rows, np.array(list(map(details_of, entries)), object), *further_columns)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Entry]:
        return map(entry_of, repeat(Entry), self.names.tolist(), self.rows.tolist(), self.details)

    def entry(self, row: int) -> Entry:
        return entry_of(Entry, self.names.name(row), self.rows[row].item(), self.details[row])

    @property
    def sizes(self) -> Numbers:
        return self.rows["size"]

    @property
    def offsets(self) -> Numbers:
        return self.rows["offset"]

    def are(self, *kinds: str) -> NDArray[np.bool_]:
        return np.asarray(_is_one_of(kinds)[self.rows["kind"]])

    def rows_with(self, *keys: str) -> list[int]:
        """The rows that have one of those details."""
        return [row for row in self.details.nonzero()[0].tolist() if not self.details[row].keys().isdisjoint(keys)]

    def rows_named(self, names: Texts) -> Numbers:
        """The row of each name, or -1."""
        return self.names.find(names)

    @cached_property
    def folders(self) -> set[str]:
        """The folders, listed or implied. It refuses an entry below a file or symlink, which could lead anywhere."""
        listed, parents = set(self.names[self.are(FOLDER)].tolist()), self.names.parents()
        folders, budget = set(listed), IMPLIED_NAMES_ALLOWANCE + IMPLIED_NAMES_FACTOR * int(self.names.sizes.sum())
        for parent in set(parents[~parents.repeats()].tolist()) - listed:
            while parent and parent not in folders:
                folders.add(parent)
                budget, parent = budget - len(parent), parent.rpartition("/")[0]
            require(budget >= 0, "the names are nested too deeply")
        for entry in self[self.names.among(folders - listed)]:
            raise DamageError(f"the name {entry.name!r} is both a {entry.kind} and a folder of other entries")
        return folders

    def copy_of_rows(self) -> NDArray[np.void]:
        return _joined_rows([self.rows])

    def without_stamps(self, rows: Rows = slice(None)) -> "EntryTable":
        plain = self.copy_of_rows()
        plain["ctime_ns"][rows] = plain["inode"][rows] = 0
        return EntryTable(self.names, plain, self.details)

    def first_links(self) -> Numbers:
        """Return for each row the first row that is the same file. That is the row itself, unless it is a hard link."""
        firsts, linked = np.arange(len(self)), np.flatnonzero(self.rows["link"])
        if linked.size:
            keys = np.stack([self.rows[key][linked] for key in ("link", "size", "offset", "seconds", "nanoseconds")], 1)
            _, places, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            firsts[linked] = linked[places][groups.ravel()]
        return firsts

    def rows_within(self, start: int, end: int) -> slice:
        """Return the rows that reach into that range of the stream. The table must be in stream order."""
        offsets = self.offsets
        first, stop = bisect_left(offsets, start), bisect_left(offsets, end)  # NumPy's lets go of the GIL
        return slice(first - bool(first and offsets[first - 1] + self.sizes[first - 1] > start), stop)

    def within(self, stream: range) -> Self:
        rows = self.rows_within(stream.start, stream.stop)
        return self if rows == slice(0, len(self)) else self[rows]

    def parts_in(self, start: int, data: HostBytes) -> Parts:
        """Where the part of each entry lies in `data`, which is the stream from `start` and reaches into them all."""
        assert data.flags.c_contiguous
        return self.clipped(start, start + data.size, address_of(data))

    def clipped(self, start: int | Numbers, stop: int | Numbers, address: int | Numbers) -> Parts:
        """Find each entry's part of a range of the stream, which lies at `address`. Each row may have its own range."""
        offsets = self.offsets
        firsts = np.maximum(offsets, start)
        lengths = np.minimum(offsets + self.sizes, stop) - firsts
        assert not np.count_nonzero(lengths < 0)
        return Parts(firsts - offsets, firsts + (address - start), lengths)


def _concatenated(parts: list[Any]) -> Any:
    if isinstance(parts[0], Texts):
        return Texts.concatenated(parts)
    if parts[0].dtype == ROW:
        return _joined_rows(parts)
    return np.concatenate(parts)


def _joined_rows(parts: list[NDArray[np.void]]) -> NDArray[np.void]:
    """Copy rows without their fields, which NumPy takes one by one. Threads share the page faults of a long table."""
    parts = [part.view(_OPAQUE_ROW) for part in parts]
    if (count := sum(map(len, parts))) < 2 * ROWS_PER_THREAD:
        return np.concatenate(parts).view(ROW)
    parts, joined = list(map(np.ascontiguousarray, parts)), np.empty(count, ROW)
    runs = [part[first : first + ROWS_PER_THREAD] for part in parts for first in range(0, len(part), ROWS_PER_THREAD)]
    sources, sizes = np.array([(address_of(run), run.nbytes) for run in runs]).T
    targets = address_of(joined) + sizes.cumsum() - sizes
    for_each("copy_chunk", len(runs), targets, sources, sizes, threads=count // ROWS_PER_THREAD)
    return joined


@cache
def _is_one_of(kinds: tuple[str, ...]) -> NDArray[np.bool_]:
    return np.array([kind in kinds for kind in KINDS])


def entry_of(cls: type[E], name: str, row: tuple[int, ...], details: dict[str, Any] | None, **facts: Any) -> E:
    size, offset, seconds, nanoseconds, group, link, ctime_ns, inode, uid, gid, mode, kind, *flags = row
    has_mode, has_owner, is_sparse = map(bool, flags)
    facts |= {"offset": offset, "has_mode": has_mode, "group": None if group == ANY_GROUP else group, "link": link}
    facts |= {"owner": (uid, gid) if has_owner else None, "is_sparse": is_sparse, "stamp": (ctime_ns, inode)}
    return cls(name, KINDS[kind], size, mode, seconds * NANOSECONDS + nanoseconds, **facts, **details or {})
