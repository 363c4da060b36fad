"""Cutting entries and shards into pages, so that the root stays small however many there are."""

import hashlib
from collections.abc import Sequence

from shardpress.errors import UsageError
from shardpress.formats.dataset import entry_pages, layout, shards
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.root import MAX_PAGE_NBYTES, PAGES_AT_ONCE, Page
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.sizes import KIB, format_size
from shardpress.storage.requests import all_at_once
from shardpress.untrusted import dump_json

MIN_PAGE_ROWS = 4096
MAX_PAGES = 1024  # of each kind
MAX_KEYS_NBYTES = 256 * KIB


def write_entry_pages(storage: Storage, generation: int, rows: EntryTable) -> list[Page]:
    def write(first: int) -> Page:
        page = rows[first : first + length]
        return _write(storage, "entries", generation, entry_pages.to_json(page), len(page), _key(rows, first))

    length = _page_length(len(rows))
    while len(dump_json([_key(rows, first) for first in range(0, len(rows), length)])) > MAX_KEYS_NBYTES:
        length *= 2
    return all_at_once(write, range(0, len(rows), length), PAGES_AT_ONCE)


def write_shard_pages(storage: Storage, generation: int, rows: Sequence[Shard]) -> list[Page]:
    length = _page_length(len(rows))
    pages = (rows[first : first + length] for first in range(0, len(rows), length))
    return [
        _write(storage, "shards", generation, dump_json(shards.to_columns(page)), len(page), page[0].offset)
        for page in pages
    ]


def _page_length(rows: int) -> int:
    return max(MIN_PAGE_ROWS, -(-rows // MAX_PAGES))


def _key(rows: EntryTable, first: int) -> str:
    """Return the shortest text that separates a page from the one before."""
    if not first:
        return ""
    before, name = rows.names.name(first - 1), rows.names.name(first)
    return next(name[:length] for length in range(1, len(name) + 1) if name[:length] > before)


def _write(storage: Storage, kind: str, generation: int, columns: bytes, rows: int, start: int | str) -> Page:
    data = columns + b"\n"
    if len(data) > MAX_PAGE_NBYTES:
        raise UsageError(f"the names and attrs of {rows} {kind} exceed a page's {format_size(MAX_PAGE_NBYTES)}")
    sha256 = hashlib.sha256(data).hexdigest()
    name = layout.page_name(kind, generation, sha256)
    for copy in layout.page_copies(name):
        storage.replace(copy, data, generation)
    return Page(name, sha256, rows, start)
