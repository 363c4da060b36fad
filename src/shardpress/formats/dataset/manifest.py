"""A dataset's root and lists, seen at one of its snapshots. Pages are loaded when they are needed."""

import bisect
import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, Self, TypeVar

from shardpress.arrays.layout import Layout
from shardpress.display import some_of
from shardpress.errors import DamageError, ReplacedError, SnapshotNotFoundError, StorageError, UnsupportedError
from shardpress.formats.dataset import layout, shards
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.pages import entries, snapshots
from shardpress.formats.dataset.pages.page import PAGES_AT_ONCE, Node, Page, Wanted, count_rows, holding, is_last
from shardpress.formats.dataset.pages.reader import PageReader, skipping_damage
from shardpress.formats.dataset.pages.snapshots import Snapshot
from shardpress.formats.dataset.root import MAX_ROOT_NBYTES, Root, digest_of, parse_garbage
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.requests import REQUESTS_AT_ONCE, all_at_once

T = TypeVar("T")


class EntryPage(NamedTuple):
    """A page that is kept for look-ups. Only the entries that are asked for become objects."""

    names: list[str]
    table: EntryTable


class Manifest:
    def __init__(self, storage: Storage, at: str | None = None, found: bytes | None = None) -> None:
        """`at` names a snapshot, by default the latest. `found` is the root's file, if the caller has just read it."""
        self.storage = storage
        self.pages = PageReader(storage, self.raise_if_replaced)
        self.found_root = found or read_root_bytes(storage)
        """What `manifest.json` held, even if it is damaged."""
        if self.found_root is None:
            if not newest_root_copy(storage):
                raise StorageError(_explain_absence(storage))
            self.found_root = read_root_bytes(storage)  # the first commit may have landed just now
        self._root_bytes, self.root = self._choose_root(self.found_root)
        self._entries: dict[Node, EntryPage] = {}
        self._shards: dict[Node, list[Shard]] = {}
        self.snapshot = self.root.latest if at in (None, self.root.latest.name) else self.snapshot_named(at or "")

    @property
    def faults(self) -> dict[str, Fault]:
        return self.pages.faults

    @property
    def root_copy(self) -> str:
        return layout.root_copy_name(self.root.generation, digest_of(self._root_bytes), self.root.version)

    def with_root(self, root: Root) -> Self:
        """Look at a root that is not committed yet."""
        other = copy.copy(self)
        other.root, other.snapshot = root, root.latest
        return other

    def newer(self) -> "Manifest | None":
        """Read the manifest again, and return it if it has moved on and still has this snapshot."""
        with suppress(StorageError, DamageError, SnapshotNotFoundError):
            new = consistently(self.storage, lambda manifest: manifest, self.snapshot.name)
            is_same = (new.root.origin, new.snapshot.generation) == (self.root.origin, self.snapshot.generation)
            return new if is_same and new.root.generation > self.root.generation else None
        return None

    def snapshots(self, *, skip_lost: bool = False) -> list[Snapshot]:
        """List the snapshots, oldest first."""
        earlier, latest = self._rows(self.root.snapshot_pages, self.load_snapshots, skip_lost), self.root.latest
        if self.root.version == 1 and (stat := self.storage.filesystem.stat(self.storage.path_of(layout.ROOT))):
            latest = replace(latest, time_ns=max(stat.mtime_ns, 0))
        return [*earlier, latest]

    def snapshot_named(self, name: str) -> Snapshot:
        known = {snapshot.name: snapshot for snapshot in self.snapshots(skip_lost=True)}
        if name not in known:
            self.snapshots()  # which raises if it may be on a lost page
            names = some_of(list(known)[::-1])
            raise SnapshotNotFoundError(f"{self.storage.location!r} has no snapshot {name!r}; it has {names}")
        return known[name]

    def find(self, name: str) -> Entry | None:
        for leaf in self.pages.leaves(self.snapshot.entry_pages, holding(name)):
            names, table = self._entries_in(leaf)
            row = bisect.bisect_left(names, name)
            if row < len(names) and names[row] == name:
                return table.entry(row)
        return None

    def entries_after(self, name: str) -> list[Entry]:
        """Return the next entries up to the end of their page, or none after the last."""
        found = self.page_from(f"{name}\0")
        return list(found[0].table[found[1].start :]) if found else []

    def page_from(self, name: str, prefix: str = "") -> tuple[EntryPage, range] | None:
        """Return the first page with names from `name` on that start with `prefix`, as `name` does, and their rows."""

        def is_wanted(node: Node) -> bool:
            return (node.stop is None or name < node.stop) and (node.low or "")[: len(prefix)] <= prefix

        for node in self.pages.walk(self.snapshot.entry_pages, is_wanted):
            if not node.page.depth:
                page = self._entries_in(node)
                stop = bisect.bisect_right(page.names, prefix, key=lambda own: own[: len(prefix)])
                if rows := range(bisect.bisect_left(page.names, name), stop):
                    return page, rows
        return None

    def entry_table(
        self, snapshot: Snapshot | None = None, wanted: Wanted = bool, *, skip_lost: bool = False
    ) -> EntryTable:
        """Load the entries of the wanted pages, for a job. They are not kept."""
        leaves = self.pages.leaves((snapshot or self.snapshot).entry_pages, wanted, skip_lost=skip_lost)
        tables = all_at_once(partial(self.load_entries, skip_lost=skip_lost), leaves, self._pages_at_once)
        return EntryTable.concatenated(tables or [EntryTable.of([])])

    def shards(self, *, skip_lost: bool = False) -> list[Shard]:
        return list(self._rows(self.root.shard_pages, self.load_shards, skip_lost))

    @property
    def shard_count(self) -> int:
        return count_rows(self.root.shard_pages)

    def check_tiles(self, name: str, layout: Layout) -> None:
        """Refuse an array with more tiles than the shards have bytes, before memory is spent on listing them."""
        if layout.tile_count > self.root.stored_size:
            raise DamageError(f"in {self.storage.location!r}, {name!r} has more tiles than the shards can hold")

    def shard_at(self, offset: int) -> Shard | None:
        for leaf in self.pages.leaves(self.root.shard_pages, holding(offset)):
            page = self.load_shards(leaf)
            shard = page[bisect.bisect_right(page, offset, key=lambda shard: shard.offset) - 1]
            return shard if offset in shard.stream else None
        return None

    def garbage(self) -> list[str]:
        load = partial(self.pages.load_json, parse=parse_garbage)
        return [*self.root.garbage, *self._rows(self.root.garbage_pages, load, skip_lost=True)]

    def load_entries(self, leaf: Node, *, skip_lost: bool = False) -> EntryTable:
        with skipping_damage(skip_lost):
            return self.pages.load_text(leaf, partial(entries.parse, leaf, self.root.end))
        return EntryTable.of([])

    def load_shards(self, leaf: Node) -> list[Shard]:
        if leaf not in self._shards:
            self._shards[leaf] = self.pages.load_json(leaf, partial(shards.parse, leaf, self.root.end))
        return self._shards[leaf]

    def load_snapshots(self, leaf: Node) -> list[Snapshot]:
        return self.pages.load_json(leaf, partial(snapshots.parse, leaf, self.root.latest))

    def load_sources(self, leaf: Node) -> dict[str, str]:
        return self.pages.load_json(leaf, partial(snapshots.parse_sources, leaf))

    def page_files(self, *, skip_lost: bool = False) -> dict[str, str]:
        """Return the names of both copies of every page, with their SHA-256."""
        root, trees = self.root, [snapshot.entry_pages for snapshot in self.snapshots(skip_lost=skip_lost)]
        needed = self.pages.files([*trees, root.shard_pages, root.snapshot_pages], skip_lost=skip_lost)
        return needed | self.pages.files([root.piece_pages, root.garbage_pages], skip_lost=True)

    def file_names(self, *, skip_lost: bool = False) -> set[str]:
        own = shards.files_of(self.shards(skip_lost=skip_lost))
        return {self.root_copy, *self.page_files(skip_lost=skip_lost), *own}

    def check_copies(self, *, of_all_snapshots: bool = True) -> None:
        """Check the pages and the copies that reading has had no need for."""
        digests = {self.root_copy: hashlib.sha256(self._root_bytes).hexdigest()}
        own = [self.snapshot.entry_pages, self.root.shard_pages]
        digests |= self.page_files(skip_lost=True) if of_all_snapshots else self.pages.files(own, skip_lost=True)
        names = [name for name in digests if name not in self.pages.digests]
        is_brief = len(names) <= PAGES_AT_ONCE and isinstance(self.storage.filesystem, LocalFileSystem)
        threads = 1 if is_brief else self._pages_at_once
        if not all(all_at_once(lambda name: self.pages.check(name, digests[name]), names, threads)):
            self.raise_if_replaced()

    def rewrite(self, name: str) -> bool:
        """Write a root or a page again from its other copy. Return False if that is damaged too."""
        is_root = name in (layout.ROOT, self.root_copy)
        first, second = (layout.ROOT, self.root_copy) if is_root else layout.page_copies(name)
        if (spare := second if name == first else first) in self.faults:
            return False
        storage = self.storage.like(spare)
        data = self._root_bytes if is_root else self.pages.read_checked(spare, self.pages.digests[name])
        if name != layout.ROOT:
            storage.filesystem.make_folders(storage.path_of(name.partition("/")[0]))
            storage.replace(name, data)
        elif self.found_root is None:
            storage.create_exclusively(name, data)
        else:
            storage.replace(draft := layout.new_draft_name(), data)
            with storage.filesystem.locked():
                if not storage.promote(draft, name, self.found_root, MAX_ROOT_NBYTES):
                    storage.delete(draft)
                    self.raise_if_replaced()
        return True

    def pin_recent_pages(self) -> None:
        """Keep the pages of the last commits, which the next ones are the most likely to replace."""
        root = self.root
        trees = [root.shard_pages, root.snapshot_pages, root.garbage_pages, root.latest.entry_pages]
        self.pages.pin_file(self.root_copy)
        self.pages.pin(trees, lambda node: layout.batch_of(node.page.file) in root.closed)
        self.pages.pin([root.piece_pages], is_last)

    def is_current(self) -> bool:
        return read_root_bytes(self.storage) == self.found_root

    def raise_if_replaced(self) -> None:
        """Raise if the root has changed. Call it before blaming damage, since a commit deletes what it replaces."""
        if not self.is_current():
            raise self._replaced()

    def raise_if_pruned(self) -> None:
        """Raise if another job may have deleted shards since the root was read."""
        if not self.is_current():
            now = read_root(self.storage)
            if not now or now.origin != self.root.origin or now.pruned != self.root.pruned:
                raise self._replaced()

    @property
    def _pages_at_once(self) -> int:
        return REQUESTS_AT_ONCE if self.storage.filesystem.is_distant else PAGES_AT_ONCE

    def _replaced(self) -> ReplacedError:
        what = "was replaced, or some of it was removed, while it was open"
        return ReplacedError(f"the dataset {self.storage.location!r} {what}")

    def _choose_root(self, found: bytes | None) -> tuple[bytes, Root]:
        try:
            if found is None:
                raise DamageError("it is missing")
            return found, Root.from_bytes(found)
        except DamageError as error:
            fault = Fault(layout.ROOT, str(error))
        if spare := newest_root_copy(self.storage):
            with suppress(DamageError):
                data = self.storage.read_whole(spare, MAX_ROOT_NBYTES)
                root = Root.from_bytes(data)
                self.pages.note_spare_used(fault, spare)
                return data, root
        raise DamageError(f"{self.storage.shown(layout.ROOT)!r} is damaged and has no usable copy: {fault.problem}")

    def _entries_in(self, leaf: Node) -> EntryPage:
        if leaf not in self._entries:
            table = self.load_entries(leaf)
            self._entries[leaf] = EntryPage(table.names.tolist(), table)
        return self._entries[leaf]

    def _rows(self, pages: Sequence[Page], load: Callable[[Node], Iterable[T]], skip_lost: bool) -> Iterator[T]:
        def rows_of(leaf: Node) -> Iterable[T]:
            with skipping_damage(skip_lost):
                return load(leaf)
            return ()

        return chain.from_iterable(self.storage.in_any_order(rows_of, self.pages.leaves(pages, skip_lost=skip_lost)))


def consistently(storage: Storage, question: Callable[[Manifest], T], at: str | None = None) -> T:
    """Ask the manifest, and then a newer one if a commit has deleted its pages meanwhile."""
    is_busy = False
    while True:
        found = read_root_bytes(storage)
        try:
            manifest = Manifest(storage, at, found)
            if is_busy:  # or else a slow question might never get its answer
                manifest.pin_recent_pages()
            return question(manifest)
        except ReplacedError:
            if read_root_bytes(storage) == found:
                raise
            is_busy = True


def read_root_bytes(storage: Storage) -> bytes | None:
    return storage.peek(layout.ROOT, MAX_ROOT_NBYTES)


def parse_root(data: bytes | None) -> Root | None:
    """Parse a root, or return None if it is missing, damaged or of a later release."""
    with suppress(DamageError, UnsupportedError):
        return Root.from_bytes(data or b"")
    return None


def read_root(storage: Storage) -> Root | None:
    return parse_root(read_root_bytes(storage))


def was_committed_by(storage: Storage, job_id: str) -> bool:
    root = read_root(storage)
    return root is not None and job_id in root.closed.values()


def newest_root_copy(storage: Storage) -> str | None:
    copies = (layout.newest_root_copy(storage.names_in(folder)) for folder in (layout.COMMITS, layout.PAGES))
    return next(filter(None, copies), None)


def _explain_absence(storage: Storage) -> str:
    opening = f"there is no dataset at {storage.location!r}"
    if (is_folder := storage.is_folder()) is None:
        return f"{opening}: it does not exist"
    if not is_folder:
        return f"{opening}: it is not a folder, and only decompress and verify read single files"
    if batches := set(map(layout.batch_of, filter(layout.work_of, storage.names_in(layout.SHARDS)))):
        what = "shards of an unfinished run, or of a dataset that lost its lists"
        if batches <= layout.unfinished_batches(storage.names_in(layout.COMMITS), storage.filesystem.real_root()):
            what = "an unfinished run"
        return f"{opening}: it holds {what}, with no {layout.ROOT}"
    return f"{opening}: it has no {layout.ROOT}"
