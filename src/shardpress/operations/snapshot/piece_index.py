"""Finding pieces by their hashes, in eight bytes of memory for each piece that a dataset holds.

The table in memory has the start of each hash, and the number of its page. That page then proves the match. Pieces that
were stored together are met together again, so few pages are read.
"""

import secrets
import threading
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import DamageError, ReplacedError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.extents import spread
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.pages import pieces
from shardpress.formats.dataset.pages.page import Node, count_rows
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.native.steps import Numbers
from shardpress.storage.requests import all_at_once

Digests = NDArray[np.bytes_]

UNKNOWN = -2  # in the place of an offset
PAGE_BITS = np.uint64((1 << 24) - 1)  # of a row of the table. The other 40 are the hash's
PAGES_AT_ONCE = KEPT_PAGES = 64
KEPT_SECONDS = 30.0  # a worker keeps the table so long for the job's next tasks


def keys_of(digests: Digests) -> NDArray[np.uint64]:
    return np.ascontiguousarray(digests).view("<u8")[::4]


class Table:
    """The pieces of one root, but for those in the `lost` ranges."""

    def __init__(self, lost: Ranges, manifest: Manifest) -> None:
        self.manifest = manifest
        self._leaves = manifest.pages.leaves(manifest.root.piece_pages, skip_lost=True)
        rows, filled = np.empty(count_rows([leaf.page for leaf in self._leaves]), np.uint64), 0
        for first in range(0, len(self._leaves), PAGES_AT_ONCE):
            for keys in all_at_once(self._keys_of, range(len(self._leaves))[first : first + PAGES_AT_ONCE]):
                rows[filled : (filled := filled + len(keys))] = keys
        self._rows = rows[:filled]  # a page that is missing takes no memory, whatever size it claims
        self._rows.sort()
        self._sorted_page = lru_cache(KEPT_PAGES)(partial(_sorted_page, manifest, lost))

    def find(self, digests: Digests) -> Numbers:
        offsets, keys = np.full(len(digests), UNKNOWN), keys_of(digests) & ~PAGE_BITS
        firsts = self._rows.searchsorted(keys)
        counts = self._rows.searchsorted(keys | PAGE_BITS, "right") - firsts
        asked = np.repeat(np.arange(len(keys)), counts)
        numbers = self._rows[spread(firsts, counts)] & PAGE_BITS
        order = np.argsort(numbers, kind="stable")
        distinct, bounds = np.unique(numbers[order], return_index=True)
        for number, own in zip(distinct.tolist(), np.split(asked[order], bounds[1:]), strict=False):
            known, their_offsets = self._sorted_page(self._leaves[number])
            if len(known):
                places = np.minimum(known.searchsorted(digests[own]), len(known) - 1)
                is_found = (known[places] == digests[own]) & (offsets[own] == UNKNOWN)
                offsets[own[is_found]] = their_offsets[places[is_found]]
        return offsets

    def _keys_of(self, number: int) -> NDArray[np.uint64]:
        """Return the keys in a leaf. They are not checked, since a wrong key only makes a piece be stored again."""
        page = self._leaves[number].page
        for name in layout.page_copies(page.file):
            with suppress(DamageError):
                if len(data := self.manifest.pages.read_start(name, 8 * page.rows)) == 8 * page.rows:
                    return np.asarray(np.frombuffer(data, "<u8") & ~PAGE_BITS | np.uint64(number))
        self.manifest.raise_if_replaced()
        return np.empty(0, np.uint64)


def _sorted_page(manifest: Manifest, lost: Ranges, leaf: Node) -> tuple[Digests, Numbers]:
    rows = pieces.outside(pieces.load(manifest.pages, leaf), lost)
    order = np.argsort(rows["digest"])
    return rows["digest"][order], rows["offset"][order]


class PieceIndex:
    """What one round of a job knows of pieces. All the round's tasks in a process share it, and load it once."""

    _revived: ClassVar["WeakValueDictionary[str, PieceIndex]"] = WeakValueDictionary()
    _reviving = threading.Lock()

    def __init__(self, storage: Storage | None, lost: Ranges, token: str = "") -> None:
        """Without `storage` it knows only the round's own pieces."""
        self._storage, self._lost, self._token = storage, lost, token or secrets.token_hex(8)
        self._lock, self._claims = threading.Lock(), dict[bytes, int]()
        self._table: Table | None = None
        self._keeper: threading.Timer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._revive, (self._storage, self._lost, self._token)

    def find(self, digests: Digests) -> Numbers:
        """Return where the dataset holds each piece, or `UNKNOWN`."""
        stale = None
        while self._storage:
            with self._lock:
                if self._table is stale:
                    self._table = consistently(self._storage, partial(Table, self._lost))
                table = self._table
            try:
                assert table
                return table.find(digests)
            except ReplacedError:
                stale = table
        return np.full(len(digests), UNKNOWN)

    def claim(self, digests: Digests, positions: Numbers) -> NDArray[np.bool_]:
        """Tell which pieces are the round's first of their kind in this process. A retry gets the same answer."""
        return np.asarray(
            np.fromiter(map(self._claims.setdefault, digests.tolist(), positions.tolist()), np.int64) == positions
        )

    def table_of(self, manifest: Manifest) -> Table:
        """Return the table for that very root."""
        with self._lock:
            if not (self._table and self._table.manifest.found_root == manifest.found_root):
                self._table = None  # so that two are never in memory
                self._table = Table(self._lost, manifest)
            return self._table

    @classmethod
    def _revive(cls, storage: Storage | None, lost: Ranges, token: str) -> "PieceIndex":
        with cls._reviving:
            index = cls._revived.setdefault(token, cls(storage, lost, token))
            if index._keeper:
                index._keeper.cancel()
            index._keeper = threading.Timer(KEPT_SECONDS, lambda: setattr(index, "_keeper", None))
            index._keeper.daemon = True
            index._keeper.start()
        return index
