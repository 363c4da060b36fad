"""What a snapshot has read and stored so far, and from that, where the bytes of its entries lie."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardpress.formats.dataset.entries import HOLE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.pages.pieces import HASHED, Pieces
from shardpress.formats.dataset.root import MAX_END
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.ranges import Ranges
from shardpress.native.steps import Numbers
from shardpress.native.texts import Texts
from shardpress.operations.snapshot.cutting import Cut
from shardpress.operations.snapshot.piece_index import UNKNOWN, Digests, Table, keys_of

OWN = MAX_END + 1
"""The job's own shards count from this offset until they are committed."""


class Resolution(NamedTuple):
    entries: EntryTable
    """Sorted, and with their extents."""
    lacking: Texts
    """The names of those with bytes that are stored nowhere. If there are any, nothing else counts."""
    own_pieces: Pieces
    """The pieces of the job's shards that entries use."""
    used: Ranges
    unheld: Ranges
    """What entries or the dataset's list of pieces have pointed to in vain."""


@dataclass(frozen=True)
class Ledger:
    entries: EntryTable = field(default_factory=lambda: EntryTable.of([]))
    extents: Extents = field(default_factory=lambda: Extents.of_list([]))
    """Each entry's, together and in order. One whose offset is `UNKNOWN` is a piece."""
    digests: Digests = field(default_factory=lambda: np.empty(0, "S32"))
    """For each extent that is a piece."""
    stored: Pieces = field(default_factory=lambda: np.empty(0, HASHED))
    written: tuple[Written, ...] = ()
    """Their offsets count from 0, as do those of `stored`."""

    def with_entries(self, entries: EntryTable, extents: Extents, digests: Digests | None = None) -> Self:
        return replace(
            self,
            entries=EntryTable.concatenated([self.entries, entries]),
            extents=Extents.concatenated([self.extents, replace(extents, rows=extents.rows + len(self.entries))]),
            digests=np.append(self.digests, np.zeros(len(extents), "S32") if digests is None else digests),
        )

    def without(self, names: set[str]) -> Self:
        stays = ~self.entries.names.among(names)
        extents = self.extents[are_kept := stays[self.extents.rows]]
        extents = replace(extents, rows=(stays.cumsum() - 1)[extents.rows])
        return replace(self, entries=self.entries[stays], extents=extents, digests=self.digests[are_kept])

    def with_shards(self, cuts: Sequence[Cut]) -> Self:
        """Take the shards of a round's tasks, which come in order."""
        written, stored = list(self.written), [self.stored]
        for own, pieces in (item for cut in cuts for item in cut.stored):
            offset = written[-1].shard.end if written else 0
            written.append(own._replace(shard=own.shard._replace(offset=offset)))
            stored.append(pieces.copy())
            stored[-1]["offset"] += offset
        return replace(self, written=tuple(written), stored=np.concatenate(stored))

    def resolved(self, table: Table | None, held: Ranges) -> Resolution:
        """Find each piece in the dataset, or else its first copy in the job's shards. `held` is the dataset's bytes."""
        offsets = self.extents.offsets.copy()
        if table:
            rows = np.flatnonzero(offsets == UNKNOWN)
            offsets[rows] = table.find(self.digests[rows])
        is_held = held.nbytes_in(offsets, self.extents.sizes) == self.extents.sizes
        is_unheld = (offsets >= 0) & ~is_held
        rows = np.flatnonzero((offsets == UNKNOWN) | is_unheld)
        unheld = replace(self.extents, offsets=offsets)[is_unheld].ranges()
        # A delta whose base has been freed meanwhile holds nothing.
        deltas = (item.shard for item in self.written if item.shard.base)
        baseless = Ranges.of(shard.stream for shard in deltas if shard.base_ranges - held)
        stored = self.stored[baseless.nbytes_in(self.stored["offset"], np.ones(len(self.stored), np.int64)) == 0]
        offsets[rows] = np.append(stored["offset"] + OWN, UNKNOWN)[_first_rows(stored["digest"], self.digests[rows])]
        extents = replace(self.extents, offsets=offsets)
        lacking = self.entries.names[np.unique(extents.rows[offsets == UNKNOWN])]
        entries, used = extents.placing(self.entries), extents[offsets > HOLE].ranges()
        is_used: NDArray[np.bool_] = (
            used.nbytes_in(self.stored["offset"] + OWN, np.ones(len(self.stored), np.int64)) > 0
        )
        return Resolution(entries[entries.names.order()], lacking, self.stored[is_used], used, unheld)


def _first_rows(known: Digests, wanted: Digests) -> Numbers:
    """Return the first row that has each wanted hash, or -1. Their starts nearly always decide, and sort far faster."""
    if not len(known):
        return np.full(len(wanted), -1)
    keys, firsts = np.unique(keys_of(known), return_index=True)
    rows = firsts[np.minimum(keys.searchsorted(keys_of(wanted)), len(keys) - 1)]
    if (doubtful := np.flatnonzero(known[rows] != wanted)).size:
        exact = dict(zip(known[::-1].tolist(), range(len(known))[::-1], strict=True))
        rows[doubtful] = [exact.get(digest, -1) for digest in wanted[doubtful].tolist()]
    return rows


def pieces_of(cuts: Sequence[Cut], spans: Extents) -> tuple[Extents, Digests]:
    """Turn the pieces that a round's tasks found into extents. `spans` are the parts of entries that made its input."""
    found = np.concatenate([np.empty(0, HASHED), *(cut.found for cut in cuts)])
    positions, sizes = found["offset"], found["size"].astype(np.int64)
    owners = spans.offsets.searchsorted(positions, "right") - 1
    starts = spans.starts[owners] + positions - spans.offsets[owners]
    return Extents(spans.rows[owners], starts, sizes, np.full(len(sizes), UNKNOWN)), found["digest"]


def untiled_rows(extents: Extents, entries: EntryTable) -> NDArray[np.bool_]:
    """Tell which entries their sorted extents do not cover exactly, as when two tasks saw other bytes at one cut."""
    follows = np.append(False, extents.rows[1:] == extents.rows[:-1])[: len(extents)]
    expected = np.where(follows, np.roll(extents.starts + extents.sizes, 1), 0)
    totals = np.zeros(len(entries), np.int64)
    np.add.at(totals, extents.rows, extents.sizes)
    totals[extents.rows[extents.starts != expected]] = -1
    return np.asarray(totals != entries.sizes)
