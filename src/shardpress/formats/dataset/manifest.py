"""Reading a dataset's root and pages. Pages are loaded when they are needed, from whichever copy is whole."""

import bisect
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from shardpress.errors import DamageError, ReplacedError, StorageError, UnsupportedError
from shardpress.formats.dataset import entry_pages, layout, shards
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.faults import Fault
from shardpress.formats.dataset.root import MAX_PAGE_NBYTES, MAX_ROOT_NBYTES, PAGES_AT_ONCE, Page, Root, digest_of
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.retry import warn
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.requests import all_at_once
from shardpress.untrusted import parse_object, require

T = TypeVar("T")


class Manifest:
    """A dataset's root and pages. `faults` collects the damage met so far, whether or not a copy made up for it."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.faults: dict[str, Fault] = {}
        self._found_root = read_root_bytes(storage)
        if self._found_root is None:
            if not _newest_root_copy(storage):
                raise StorageError(_explain_absence(storage))
            self._found_root = read_root_bytes(storage)  # the first commit may have landed just now
        self._root_bytes, self.root = self._choose_root(self._found_root)
        self._entry_pages: dict[int, list[Entry]] = {}
        self._shard_pages: dict[int, list[Shard]] = {}
        self._loaded: set[str] = set()
        self._first_shards = list(itertools.accumulate((page.rows for page in self.root.shard_pages), initial=0))

    @property
    def entry_count(self) -> int:
        return sum(page.rows for page in self.root.entry_pages)

    @property
    def shard_count(self) -> int:
        return self._first_shards[-1]

    @property
    def root_copy(self) -> str:
        return layout.root_copy_name(self.root.generation, digest_of(self._root_bytes))

    @property
    def origin(self) -> str:
        """A digest that roots share if they differ only by appends."""
        return self.root.origin or digest_of(self._root_bytes)

    def grown(self) -> "Manifest | None":
        """Read the manifest again, and return it if all that has happened since this one are appends."""
        with suppress(StorageError, DamageError):
            newer = Manifest(self.storage)
            if newer.origin == self.origin and newer.root.generation > self.root.generation:
                return newer
        return None

    def file_names(self) -> set[str]:
        return files_of(self.root, self.root_copy, self.shards())

    def find(self, name: str) -> Entry | None:
        number = bisect.bisect_right(self.root.entry_pages, name, key=lambda page: page.start) - 1
        page = self._entry_page(number) if number >= 0 else []
        row = bisect.bisect_left(page, name, key=lambda entry: entry.name)
        return page[row] if row < len(page) and page[row].name == name else None

    def entries_after(self, name: str) -> list[Entry]:
        """Return the next entries up to the end of their page, or none after the last."""
        first = max(bisect.bisect_right(self.root.entry_pages, name, key=lambda page: page.start) - 1, 0)
        pages = map(self._entry_page, range(first, len(self.root.entry_pages)))
        return next(filter(None, ([entry for entry in page if entry.name > name] for page in pages)), [])

    def entry_table(self, *, skip_lost: bool = False) -> EntryTable:
        """Load all the entries, for a job. They are not kept."""

        def load(number: int) -> EntryTable:
            with suppress(*[DamageError] * skip_lost):
                return self._load_entry_page(number)
            return EntryTable.of([])

        return EntryTable.concatenated(all_at_once(load, range(len(self.root.entry_pages)), PAGES_AT_ONCE))

    def shards(self, *, skip_lost: bool = False) -> Iterator[Shard]:
        for number in range(len(self.root.shard_pages)):
            with suppress(*[DamageError] * skip_lost):
                yield from self._shard_page(number)

    def shard_at(self, offset: int) -> Shard:
        number = bisect.bisect_right(self.root.shard_pages, offset, key=lambda page: page.start) - 1
        page = self._shard_page(number)
        return page[bisect.bisect_right(page, offset, key=lambda shard: shard.offset) - 1]

    def check_copies(self) -> None:
        """Also look at the copies that reading has no need for."""
        digests = {self.root_copy: hashlib.sha256(self._root_bytes).hexdigest(), **self.root.page_files()}

        def check(name: str) -> None:
            try:
                self._read_checked(name, digests[name])
            except DamageError as error:
                self.faults.setdefault(name, Fault(name, str(error)))

        names = [name for name in digests if name not in self._loaded]
        is_brief = len(names) <= PAGES_AT_ONCE and isinstance(self.storage.filesystem, LocalFileSystem)
        all_at_once(check, names, 1 if is_brief else PAGES_AT_ONCE)

    def rewrite(self, name: str) -> bool:
        """Write a root or a page again from its other copy. Return False if that is damaged too."""
        generation, (first, second) = self.root.generation, (layout.ROOT, self.root_copy)
        if name not in (first, second):
            first, second = layout.page_copies(name.replace(".copy.", "."))
        if (spare := second if name == first else first) in self.faults:
            return False
        storage, is_root = self.storage.like(spare), first == layout.ROOT
        data = self._root_bytes if is_root else self._read_checked(spare, self.root.page_files()[spare])
        if name != layout.ROOT:
            storage.replace(name, data, generation)
        elif self._found_root is None:
            storage.create_exclusively(name, data, generation)
        else:
            storage.replace(draft := layout.new_draft_name(generation), data, generation)
            with storage.filesystem.locked():
                if not storage.promote(draft, name, self._found_root, MAX_ROOT_NBYTES):
                    storage.delete(draft)
                    self.raise_if_replaced()
        return True

    def raise_if_replaced(self) -> None:
        """Raise if the root has changed. Call it before blaming damage, since an overwrite deletes the old files."""
        if read_root_bytes(self.storage) != self._found_root:
            raise ReplacedError(f"the dataset {self.storage.location!r} was replaced or removed while it was open")

    def _choose_root(self, found: bytes | None) -> tuple[bytes, Root]:
        try:
            if found is None:
                raise DamageError("it is missing")
            return found, Root.from_bytes(found)
        except DamageError as error:
            fault = Fault(layout.ROOT, str(error))
        if copy := _newest_root_copy(self.storage):
            with suppress(DamageError):
                data = self.storage.read_whole(copy, MAX_ROOT_NBYTES)
                root = Root.from_bytes(data)
                self._note_spare_used(fault, copy)
                return data, root
        raise DamageError(f"{self.storage.shown(layout.ROOT)!r} is damaged and has no usable copy: {fault.problem}")

    def _entry_page(self, number: int) -> list[Entry]:
        if number not in self._entry_pages:
            self._entry_pages[number] = list(self._load_entry_page(number))
        return self._entry_pages[number]

    def _load_entry_page(self, number: int) -> EntryTable:
        page, *following = self.root.entry_pages[number : number + 2]

        def parse(columns: dict[str, Any]) -> EntryTable:
            rows = entry_pages.from_columns(columns, page.rows, self.root.size)
            first, last = rows.names.name(0), rows.names.name(-1)
            in_order = page.start <= first and all(last < later.start for later in following)
            require(in_order, "its names contradict the root")
            return rows

        return self._load(page, parse, partial(Fault, loses_entries=True))

    def _shard_page(self, number: int) -> list[Shard]:
        if number not in self._shard_pages:
            page, *following = self.root.shard_pages[number : number + 2]
            numbers = range(*self._first_shards[number : number + 2])
            stream = range(page.start, following[0].start if following else self.root.size)
            parse = partial(shards.from_columns, numbers=numbers, stream=stream)
            self._shard_pages[number] = self._load(page, parse, partial(Fault, lost=[stream]))
        return self._shard_pages[number]

    def _load(self, page: Page, parse: Callable[[dict[str, Any]], T], as_loss: Callable[[str, str], Fault]) -> T:
        """Load a page from whichever copy is whole. If neither is, `as_loss` gives each fault its cost."""
        faults: list[Fault] = []
        for name in layout.page_copies(page.file):
            try:
                rows = parse(parse_object(self._read_checked(name, page.sha256)))
            except DamageError as error:
                faults.append(Fault(name, str(error)))
                continue
            for fault in faults:
                self._note_spare_used(fault, name)
            self._loaded.add(name)
            return rows
        self.raise_if_replaced()
        self.faults.update({fault.file: as_loss(fault.file, fault.problem) for fault in faults})
        raise DamageError(f"{self.storage.shown(page.file)!r} and its copy are damaged: {faults[0].problem}")

    def _read_checked(self, name: str, sha256: str) -> bytes:
        data = self.storage.read_whole(name, MAX_PAGE_NBYTES)
        require(hashlib.sha256(data).hexdigest() == sha256, "its SHA-256 is wrong")
        return data

    def _note_spare_used(self, fault: Fault, spare: str) -> None:
        self.faults[fault.file] = fault
        warn(f"in {self.storage.location!r}, {fault}; using its copy {spare}; run repair")


def files_of(root: Root, root_copy: str, shards: Iterable[Shard]) -> set[str]:
    return {root_copy, *root.page_files(), *(name for shard in shards for name in (shard.file, shard.index_file))}


def read_root_bytes(storage: Storage) -> bytes | None:
    return storage.peek(layout.ROOT, MAX_ROOT_NBYTES)


def parse_root(data: bytes | None) -> Root | None:
    """Parse a root, or return None if it is missing, damaged or of a later release."""
    with suppress(DamageError, UnsupportedError):
        return Root.from_bytes(data or b"")
    return None


def was_committed_by(storage: Storage, job_id: str) -> bool:
    root = parse_root(read_root_bytes(storage))
    return root is not None and root.job == job_id


def committed_generation(storage: Storage) -> int:
    """Return the last committed generation, or 0 if there is none. It holds even if the root is damaged or lost."""
    if root := parse_root(read_root_bytes(storage)):
        return root.generation
    return layout.generation_of(_newest_root_copy(storage) or "") or 0


def _newest_root_copy(storage: Storage) -> str | None:
    return layout.newest_root_copy(storage.names_in(layout.PAGES))


def _explain_absence(storage: Storage) -> str:
    opening = f"there is no dataset at {storage.location!r}"
    if (is_folder := storage.is_folder()) is None:
        return f"{opening}: it does not exist"
    if not is_folder:
        return f"{opening}: it is not a folder, and only decompress and verify read single files"
    if shards := set(map(layout.generation_of, storage.names_in(layout.SHARDS))) - {None}:
        what = "shards of an unfinished run, or of a dataset that lost its lists"
        if shards <= layout.unfinished_generations(storage.names_in(layout.PAGES), storage.filesystem.real_root()):
            what = "an unfinished run"
        return f"{opening}: it holds {what}, with no {layout.ROOT}"
    return f"{opening}: it has no {layout.ROOT}"
