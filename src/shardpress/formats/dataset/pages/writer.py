"""Writing pages, and changing their trees at the cost of the paths to the leaves that change."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import zstandard

from shardpress.errors import UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.pages.page import (
    MAX_PAGE_NBYTES,
    PIECES,
    Node,
    Page,
    Wanted,
    count_rows,
    dump_pages,
    nodes_of,
)
from shardpress.formats.dataset.pages.reader import PageReader
from shardpress.formats.dataset.storage import Storage
from shardpress.sizes import format_size
from shardpress.storage.requests import all_at_once
from shardpress.untrusted import dump_json

MOST_IN_ROOT, MOST_IN_PAGE = 16, 64  # references to pages, for each tree
LEVEL = 3
LEAVES_AT_ONCE = 8  # most of the work on a long one is C's and libzstd's

Dump = Callable[[Any], tuple[bytes, Any]]
"""Gives the content of a leaf with those rows, and the key of the first."""
Rewrite = Callable[[Node], list[Page]]
"""Gives the leaves that take the place of one."""


class PageWriter:
    """It writes the pages of one attempt at a commit."""

    def __init__(self, storage: Storage, batch: str, reader: PageReader) -> None:
        self._storage, self._batch, self._reader = storage, batch, reader
        self.written: dict[str, int] = {}
        """The size of each file."""
        self.replaced: list[Page] = []
        self._shareable: dict[str, Page] = {}

    def share(self, pages: Sequence[Page]) -> list[Node]:
        """Use the pages of that tree in the place of equal new ones. Return its leaves."""
        nodes = list(self._reader.walk(pages, skip_lost=True))
        self._shareable |= {node.page.sha256: node.page for node in nodes}
        return [node for node in nodes if not node.page.depth]

    def leaves(self, kind: str, parts: Sequence[Any], dump: Dump) -> list[Page]:
        """Write each run of rows as a leaf, or as several if it is too large."""

        def write(rows: Any) -> list[Page]:
            data, start = dump(rows)
            if len(data) <= MAX_PAGE_NBYTES:
                return [self._write(kind, data, len(rows), start, 0)]
            if len(rows) == 1:
                raise UsageError(f"the description of {start!r} exceeds a page's {format_size(MAX_PAGE_NBYTES)}")
            return [*write(rows[: len(rows) // 2]), *write(rows[len(rows) // 2 :])]

        return [page for pages in all_at_once(write, parts, LEAVES_AT_ONCE) for page in pages]

    def tree(self, pages: list[Page]) -> list[Page]:
        """Put pages above these, until the root can list them."""
        while len(pages) > MOST_IN_ROOT:
            pages = self._above(pages)
        return pages

    def edited(self, pages: list[Page], wanted: Wanted, rewrite: Rewrite) -> list[Page]:
        return self.tree(self._edited(pages, None, wanted, rewrite))

    def _edited(self, pages: list[Page], parent: Node | None, wanted: Wanted, rewrite: Rewrite) -> list[Page]:
        result: list[Page] = []
        for node in nodes_of(pages, parent):
            new = [node.page]
            if node.page.depth and wanted(node):
                children = self._reader.children(node)
                if (edited := self._edited(children, node, wanted, rewrite)) != children:
                    new = self._above(edited)
            elif wanted(node):
                new = rewrite(node)
            if node.page not in new:
                self.replaced.append(node.page)
            result += new
        return result

    def _above(self, pages: list[Page]) -> list[Page]:
        def write(own: list[Page]) -> Page:
            data, depth = dump_json({"pages": dump_pages(own)}), max(page.depth for page in own) + 1
            return self._write(own[0].kind, data, count_rows(own), own[0].start, depth)

        return list(map(write, in_runs(pages, MOST_IN_PAGE)))

    def _write(self, kind: str, data: bytes, rows: int, start: Any, depth: int) -> Page:
        is_raw = kind == PIECES and not depth  # hashes do not shrink
        data = data if is_raw else zstandard.compress(data, LEVEL)
        sha256 = hashlib.sha256(data).hexdigest()
        old = self._shareable.get(sha256)
        if old and all(self._reader.check(name, sha256) for name in layout.page_copies(old.file)):
            return old
        name = layout.page_name(self._batch, kind, sha256, ".bin" if is_raw else ".zst")
        copies = [copy for copy in layout.page_copies(name) if copy not in self.written]
        self._storage.in_any_order(lambda copy: self._storage.replace(copy, data, self._batch), copies)
        self.written |= dict.fromkeys(copies, len(data))
        return Page(name, sha256, rows, start, depth)


def in_runs(rows: Any, most: int) -> list[Any]:
    """Cut rows into the fewest runs of nearly one length."""
    count = -(-len(rows) // most)
    return [rows[len(rows) * number // count : len(rows) * (number + 1) // count] for number in range(count)]
