"""The last rounds of a snapshot, which make sure that each of its pieces is stored, and only once.

What a task skips is only a hint. Before the commit, every hash is resolved against the newest root and the job's own
shards. Files with a piece that is nowhere are read in a further round, and pieces that two workers both stored are
erased in one.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.root import Root
from shardpress.formats.dataset.shard_erasing import erased_copy
from shardpress.formats.dataset.shard_reader import ShardReader
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.shards import Shard, held_by, with_nbytes_in
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.native.texts import Texts
from shardpress.operations.commit.change import Change, OutdatedError
from shardpress.operations.compress.assembly import WritePlan
from shardpress.operations.compress.destination import Destination
from shardpress.operations.snapshot.ledger import OWN, Ledger, Resolution
from shardpress.operations.snapshot.piece_index import PieceIndex

MOST_UNUSED_SHARE = 1 / 32  # of a new shard. Workers do not tell each other of their pieces, so some come twice


class FinalisingPlan(WritePlan):
    """A subclass reads the input in rounds of its own, fills the ledger, and then calls `_finalise`."""

    _own_offset = OWN

    def __init__(self, destination: Destination, sources_digest: str) -> None:
        super().__init__(destination, sources_digest)
        self._ledger, self._lost = Ledger(), Ranges()
        self._index = PieceIndex(None, self._lost)
        self._chores: list[Task] | None = None
        """The tasks of this round, unless it reads input."""
        self._trimmed: dict[str, Shard] = {}
        self._checked: set[str] = set()
        self._seen: Root | None = None
        """The root in whose stream the ledger's unchanged files lie."""
        self._held = Ranges()
        """What that root's shards hold, so that their list is not read again unless it has changed."""

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        return self._reading_tasks() if self._chores is None else (len(self._chores), iter(self._chores))

    def finish(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        plan = copy.copy(self)
        if self._chores is None:
            return plan._after_reading(results, context)
        plan._trimmed = self._trimmed | {name: own for name, own in results if isinstance(own, Shard)}
        plan._note_lost(Ranges.union(*(own for _, own in results if isinstance(own, Ranges))), context)
        return plan._finalise(context)

    def _reading_tasks(self) -> tuple[int, Iterator[Task]]:
        raise NotImplementedError

    def _after_reading(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        raise NotImplementedError

    def _read_again(self, names: Texts, context: JobContext) -> CompressReport | Plan:
        """Store those entries anew. They have pieces that were freed meanwhile, or that a lost attempt had claimed."""
        raise NotImplementedError

    def _conclude(self, resolution: Resolution, written: list[Written], context: JobContext) -> CompressReport:
        return self._commit(self._with_attrs(resolution.entries), written, "", context)

    def _note_lost(self, lost: Ranges, context: JobContext) -> None:
        if lost:
            context.warn("some shards are damaged or missing, so the new snapshot does without them; run verify")
            self._lost = Ranges.union(self._lost, lost)
            self._index = PieceIndex(self._destination.storage, self._lost)

    def _finalise(self, context: JobContext) -> CompressReport | Plan:
        destination, storage = self._destination, self._destination.storage
        while True:
            self._pruned, shards = 0, list[Shard]()
            if self._options.builds_on_dataset and (destination.holds_dataset or destination.has_new_root()):
                self._resolution, self._pruned, shards = consistently(storage, self._resolved_in)
            else:
                self._resolution = self._ledger.resolved(None, Ranges())
            used = self._resolution.used
            destination.raise_if_lost_race()
            if len(self._resolution.lacking) and not destination.has_landed():
                self._lost = Ranges.union(self._lost, self._resolution.unheld)
                return self._read_again(self._resolution.lacking, context)
            checked = [
                shard for shard, nbytes in with_nbytes_in(shards, used) if nbytes and shard.file not in self._checked
            ]
            written, trims = self._own_shards(Ranges(used.bounds[used.bounds >= OWN] - OWN))
            if (checked or trims) and not destination.has_landed():
                self._checked = self._checked | {shard.file for shard in checked}
                self._chores = [partial(_check, storage, shard) for shard in checked]
                self._chores += [partial(_trim, storage, destination.batch, *trim) for trim in trims]
                self.nbytes = sum(shard.size for shard in [*checked, *(shard for shard, _ in trims)])
                return self
            try:
                return self._conclude(self._resolution, written, context)
            except OutdatedError:
                continue

    def _resolved_in(self, base: Manifest) -> tuple[Resolution, int, list[Shard]]:
        """Return where the pieces lie, when the root was last pruned, and the shards to check if they are used."""
        if self._seen and (base.root.origin != self._seen.origin or base.root.generation < self._seen.generation):
            raise self._destination.lost_race()
        is_as_seen = self._seen and base.root.shard_pages == self._seen.shard_pages
        held = self._held if is_as_seen else held_by(base.shards())
        shards = base.shards() if self._options.reread else []  # whoever distrusts the sources distrusts the shards too
        return self._ledger.resolved(self._index.table_of(base), held - self._lost), base.root.pruned, shards

    def _own_shards(self, used: Ranges) -> tuple[list[Written], list[tuple[Shard, Ranges]]]:
        """Return the shards to commit, and those that must first lose their unused ranges."""
        written, trims = [], []
        for item in self._ledger.written:
            unused, trimmed = used.gaps_in(item.shard.stream), self._trimmed.get(item.shard.file)
            if unused.nbytes == item.shard.size:
                continue
            if trimmed and not trimmed.erased_ranges - unused:
                item = item._replace(shard=trimmed)
            elif unused.nbytes > MOST_UNUSED_SHARE * item.shard.size:
                trims.append((item.shard, unused))
            written.append(item)
        return written, trims

    def _add_shards(self, change: Change, written: Sequence[Written]) -> int:
        if change.root.pruned != self._pruned:
            raise OutdatedError
        start, pieces = change.add_shards(written), self._resolution.own_pieces.copy()
        pieces["offset"] += start
        if self._lost:  # or later snapshots would count on them again
            change.drop_pieces(self._lost)
        change.add_pieces(pieces)
        return start


def _check(storage: Storage, shard: Shard, lane: Lane) -> tuple[str, Ranges]:
    """A damaged shard counts as lost whole, so that it goes once the earlier snapshots are forgotten."""
    return shard.file, Ranges.of(shard.stream for fault in ShardReader(storage, shard).check(lane) if fault.lost)


def _trim(storage: Storage, batch: str, shard: Shard, unused: Ranges, lane: Lane) -> tuple[str, Shard]:
    return shard.file, erased_copy(storage, batch, shard, unused, lane)
