"""References to pages. A list is a tree of them: a leaf holds rows, and a page above it holds references."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shardpress.formats.dataset import layout
from shardpress.sizes import MIB
from shardpress.untrusted import count_field, field, list_field, require

ENTRIES, SHARDS, PIECES, SNAPSHOTS, GARBAGE = "entries", "shards", "pieces", "snapshots", "garbage"
MAX_PAGE_NBYTES = 256 * MIB
MAX_DEPTH = 16
PAGES_AT_ONCE = 4  # are read, so that storage works on some while Python has another


class Page(NamedTuple):
    file: str
    sha256: str
    rows: int
    """Of all the leaves below it."""
    start: Any
    """A key above those of all earlier rows, and not above its own: a name for entries, and otherwise a number."""
    depth: int = 0
    """It is 0 for a leaf."""

    @property
    def kind(self) -> str:
        match = layout.PAGE.fullmatch(self.file)
        return match["kind"] if match else ""

    @property
    def is_of_version_1(self) -> bool:
        return self.file.endswith(".json")


class Node(NamedTuple):
    """A page in its tree. Keys from `low` up to `stop` belong to it, and None is no limit."""

    page: Page
    low: Any
    stop: Any


Wanted = Callable[[Node], bool]


def nodes_of(pages: Sequence[Page], parent: Node | None = None) -> Iterator[Node]:
    low, stop = (parent.low, parent.stop) if parent else (None, None)
    bounds = [low, *(page.start for page in pages[1:]), stop]
    return map(Node, pages, bounds, bounds[1:])


def holding(key: Any) -> Wanted:
    return lambda node: (node.low is None or node.low <= key) and (node.stop is None or key < node.stop)


def is_last(node: Node) -> bool:
    return node.stop is None


def count_rows(pages: Sequence[Page]) -> int:
    return sum(page.rows for page in pages)


def dump_pages(pages: Sequence[Page]) -> list[dict[str, Any]]:
    return [page._asdict() for page in pages]


def parse_pages(record: dict[str, Any], key: str, kind: str) -> list[Page]:
    pages = [_parse_page(own, kind) for own in list_field(record, key, dict)]
    require(all(a.start < b.start for a, b in itertools.pairwise(pages)), f"its pages of {kind} are out of order")
    return pages


def _parse_page(record: dict[str, Any], kind: str) -> Page:
    start = field(record, "start", str) if kind == ENTRIES else count_field(record, "start")
    depth = count_field(record, "depth", MAX_DEPTH) if "depth" in record else 0
    rows = count_field(record, "rows", MAX_PAGE_NBYTES << 16 * bool(depth))
    page = Page(field(record, "file", str), field(record, "sha256", str), rows, start, depth)
    require(page.kind == kind, f"{page.file[:200]!r} is not a name for a page of {kind}")
    require(rows, "a page has no rows")
    return page
