"""Loading pages, from whichever copy is whole, and walking their trees."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

import zstandard

from shardpress.errors import DamageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.faults import Fault, warn_of_spare
from shardpress.formats.dataset.pages.page import (
    ENTRIES,
    MAX_PAGE_NBYTES,
    SHARDS,
    SNAPSHOTS,
    Node,
    Page,
    Wanted,
    count_rows,
    nodes_of,
    parse_pages,
)
from shardpress.formats.dataset.storage import Storage
from shardpress.untrusted import MAX_INT64, parse_object, require

T = TypeVar("T")


class PageReader:
    def __init__(self, storage: Storage, raise_if_replaced: Callable[[], None]) -> None:
        self.storage, self._raise_if_replaced = storage, raise_if_replaced
        self.faults: dict[str, Fault] = {}
        """The damage met so far, whether or not a copy made up for it."""
        self.digests: dict[str, str] = {}
        """The SHA-256 of each file that was read, whole or not."""
        self._pinned: dict[str, bytes] = {}
        self._children: dict[Node, list[Page]] = {}

    def walk(
        self, pages: Sequence[Page], wanted: Wanted = bool, *, skip_lost: bool = False, parent: Node | None = None
    ) -> Iterator[Node]:
        """Yield the wanted pages of a tree in order, each before those below it."""
        for node in filter(wanted, nodes_of(pages, parent)):
            yield node
            if node.page.depth:
                with skipping_damage(skip_lost):
                    yield from self.walk(self.children(node), wanted, skip_lost=skip_lost, parent=node)

    def leaves(self, pages: Sequence[Page], wanted: Wanted = bool, *, skip_lost: bool = False) -> list[Node]:
        return [node for node in self.walk(pages, wanted, skip_lost=skip_lost) if not node.page.depth]

    def files(self, trees: Iterable[Sequence[Page]], *, skip_lost: bool = False) -> dict[str, str]:
        """Return the names of both copies of every page, with their SHA-256."""
        pages = {node.page for tree in trees for node in self.walk(tree, skip_lost=skip_lost)}
        return {name: page.sha256 for page in pages for name in layout.page_copies(page.file)}

    def pin(self, trees: Iterable[Sequence[Page]], wanted: Wanted) -> None:
        """Read those pages into memory now, since a commit may delete them before they are needed."""
        for tree in trees:
            for node in self.walk(tree, wanted, skip_lost=True):
                for name in layout.page_copies(node.page.file):
                    self.pin_file(name)

    def pin_file(self, name: str) -> None:
        self._pinned[name] = self.storage.peek(name, MAX_PAGE_NBYTES) or b""

    def children(self, node: Node) -> list[Page]:
        def parse(record: dict[str, Any]) -> list[Page]:
            pages = parse_pages(record, "pages", node.page.kind)
            is_below = all(page.depth < node.page.depth for page in pages) and count_rows(pages) == node.page.rows
            require(is_below, "its pages contradict the root")
            check_keys(node, pages[0].start, pages[-1].start)
            return pages

        if node not in self._children:
            self._children[node] = self.load_json(node, parse)
        return self._children[node]

    def load_json(self, node: Node, parse: Callable[[dict[str, Any]], T]) -> T:
        return self.load_text(node, lambda text: parse(parse_object(text)))

    def load_text(self, node: Node, parse: Callable[[bytes], T]) -> T:
        return self.load(node, lambda data: parse(data if node.page.is_of_version_1 else _decoded(data)))

    def load(self, node: Node, parse: Callable[[bytes], T]) -> T:
        page, faults = node.page, list[Fault]()
        for name in layout.page_copies(page.file):
            try:
                rows = parse(self.read_checked(name, page.sha256))
            except DamageError as error:
                faults.append(Fault(name, str(error)))
                continue
            for fault in faults:
                self._raise_if_replaced()
                self.note_spare_used(fault, name)
            return rows
        self._raise_if_replaced()
        lost = [range(page.start, node.stop or MAX_INT64)] if page.kind == SHARDS else []
        for fault in faults:
            self.faults[fault.file] = fault._replace(lost=lost, loses_entries=page.kind in (ENTRIES, SNAPSHOTS))
        raise DamageError(f"{self.storage.shown(page.file)!r} and its copy are damaged: {faults[0].problem}")

    def read_checked(self, name: str, sha256: str) -> bytes:
        self.digests[name] = sha256
        data = self._pinned.get(name) or self.storage.read_whole(name, MAX_PAGE_NBYTES)
        require(hashlib.sha256(data).hexdigest() == sha256, "its SHA-256 is wrong")
        return data

    def read_start(self, name: str, nbytes: int) -> bytes:
        """No checksum covers a part of a page."""
        data = self._pinned.get(name) or self.storage.filesystem.read(self.storage.path_of(name), 0, nbytes)
        return (data or b"")[:nbytes]

    def check(self, name: str, sha256: str) -> bool:
        """Tell whether a file is whole, and note the fault if not."""
        try:
            self.read_checked(name, sha256)
        except DamageError as error:
            self.faults.setdefault(name, Fault(name, str(error)))
        return name not in self.faults

    def note_spare_used(self, fault: Fault, spare: str) -> None:
        self.faults[fault.file] = fault
        warn_of_spare(self.storage.location, fault, f"copy {spare}")


def skipping_damage(skips: bool) -> AbstractContextManager[None]:
    return suppress(DamageError) if skips else nullcontext()


def check_keys(node: Node, first: Any, last: Any) -> None:
    require(node.page.start <= first and (node.stop is None or last < node.stop), "its rows contradict the root")


def _decoded(data: bytes) -> bytes:
    with suppress(zstandard.ZstdError):
        if 0 <= zstandard.frame_content_size(data) <= MAX_PAGE_NBYTES:
            return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    raise DamageError("it is no zstd frame of a page's size")
