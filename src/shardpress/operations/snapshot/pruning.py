"""`forget` and `remove`: taking snapshots or entries out of a dataset, and freeing the bytes that only they used.

A base is never a delta, so `forget` decides on the deltas before it frees anything else.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.lane import Lane
from shardpress.errors import DamageError, EntryNotFoundError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import FILE
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import Manifest, consistently
from shardpress.formats.dataset.pages.page import Page
from shardpress.formats.dataset.pages.snapshots import Snapshot
from shardpress.formats.dataset.shard_erasing import base_after_erasing, erased_copy
from shardpress.formats.dataset.shards import Shard, dependent_on, with_nbytes_in
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.ranges import Ranges
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import PruneReport
from shardpress.operations.commit import leftovers
from shardpress.operations.commit.change import Change, OutdatedError
from shardpress.operations.commit.transaction import Transaction, refuse_older_root
from shardpress.operations.snapshot.removal import Removal
from shardpress.operations.snapshot.retention import all_but_the_last
from shardpress.operations.usage import leaves_of


class PrunePlan(Plan):
    """A plan that frees the bytes which no snapshot uses.

    It looks at the snapshots again in its commit, since others may have come that use bytes it meant to free.
    """

    most_unused_share: float
    """Of the bytes that a shard holds. If more are unused, it is rewritten."""

    def __init__(self, storage: Storage, dry_run: bool, context: JobContext) -> None:
        context.is_distant = storage.filesystem.is_distant
        self._dry_run, self._rewritten = dry_run, dict[Shard, Shard | DamageError]()
        self._used, self._seen, self._pruned = Ranges(), set[Page](), 0
        consistently(storage, partial(self._plan, context))

    def prepare(self) -> None:
        if not self._dry_run:
            self._transaction.prepare()

    def abandon(self) -> None:
        self._transaction.withdraw()

    def tasks(self, lanes: int) -> tuple[int, Iterator[Task]]:
        rewrite = partial(_rewrite, self._transaction.storage, self._transaction.batch)
        due = {} if self._dry_run else self._due
        return len(due), (partial(rewrite, *item) for item in due.items())

    def finish(self, results: list[Any], context: JobContext) -> PruneReport | Plan:
        plan, transaction = copy.copy(self), self._transaction
        plan._rewritten = self._rewritten | dict(results)
        plan._replacements = self._replacements | {old: new for old, new in results if isinstance(new, Shard)}
        if self._dry_run:
            return plan._report(context)
        try:
            consistently(transaction.storage, plan._survey)
            if not (plan._has_work() or transaction.has_landed()):
                transaction.withdraw()
            elif undeleted := transaction.commit(plan._build, partial(plan._report, context), context):
                raise leftovers.not_erased(undeleted, plan._report(context))
        except OutdatedError:
            return plan
        plan._warn_of_leftovers(context)
        return plan._report(context)

    def _warn_of_leftovers(self, context: JobContext) -> None:
        pass

    def _choose(self, base: Manifest) -> None:
        """Check the request against the dataset as the job finds it."""
        raise NotImplementedError

    def _kept_of(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        return snapshots

    def _rest_of(self, entries: EntryTable) -> EntryTable:
        return entries

    def _relisted(self, change: Change, snapshots: list[Snapshot]) -> list[Snapshot]:
        return snapshots

    def _facts(self, context: JobContext) -> dict[str, Any]:
        raise NotImplementedError

    def _has_work(self) -> bool:
        return True

    def _plan(self, context: JobContext, base: Manifest) -> None:
        storage, self.codecs, self._lossy = base.storage, base.root.codecs, base.root.lossy
        refuse_older_root(storage)
        names = storage.names_in(layout.COMMITS)
        if not self._dry_run:  # an earlier run may have been killed just after its commit
            leftovers.clean_up(base, names)
        self._has_leftovers = any(map(layout.MARKER.fullmatch, names))
        storage = storage.like(layout.ROOT if base.found_root else base.root_copy)  # so that the lists keep their owner
        self._transaction = Transaction(storage, base.found_root, base.root.generation + 1, context)
        self._transaction.lists_all_files = True
        self._choose(base)
        self._survey(base)

    def _survey(self, base: Manifest) -> None:
        """Decide what becomes of each shard. Pages that it has seen still count, until another job prunes."""
        if self._transaction.batch in base.root.closed:  # the commit is repeated, and has landed already
            return
        if base.root.pruned != self._pruned:
            self._used, self._seen, self._pruned = Ranges(), set(), base.root.pruned
        self._kept = self._kept_of(base.snapshots())
        if leaves := [leaf for leaf in leaves_of(base, self._kept) if leaf.page not in self._seen]:
            found = (Extents.of(self._rest_of(base.load_entries(leaf))).ranges() for leaf in leaves)
            self._used, self._seen = Ranges.union(self._used, *found), self._seen | {leaf.page for leaf in leaves}
        self._replacements, self._due = dict[Shard, Shard | None](), dict[Shard, Ranges]()
        self._damage: list[DamageError] = []
        shards = base.shards()
        self._deltas = self._decide([shard for shard in shards if shard.base], self._used)
        bases = (shard.base_ranges for shard in self._deltas)
        self._decide([shard for shard in shards if not shard.base], Ranges.union(self._used, *bases))
        self.nbytes = 0 if self._dry_run else sum(shard.size for shard in self._due)

    def _decide(self, shards: list[Shard], used: Ranges) -> list[Shard]:
        """Note which shards go and which are rewritten. Return those that stay, with the bases that they will have."""
        staying = []
        for shard, nbytes in with_nbytes_in(shards, used):
            held = shard.size - shard.erased_ranges.nbytes
            if shard.size and not nbytes:
                self._replacements[shard] = None
                continue
            if held - nbytes > self.most_unused_share * held:
                unused, done = used.gaps_in(shard.stream), self._rewritten.get(shard)
                if isinstance(done, Shard) and self._serves(done, unused):
                    self._replacements[shard] = shard = done
                elif isinstance(done, DamageError):
                    self._damage.append(done)
                else:
                    self._due[shard] = unused
                    shard = shard._replace(base=base_after_erasing(shard, unused))
            staying.append(shard)
        return staying

    def _serves(self, rewritten: Shard, unused: Ranges) -> bool:
        erased = rewritten.erased_ranges
        return not erased - unused and bool(self.most_unused_share or not unused - erased)

    def _build(self, change: Change) -> None:
        assert change.base
        self._survey(change.base)
        if self._damage and not self.most_unused_share:
            raise DamageError(f"nothing was changed, since a shard cannot be rewritten: {self._damage[0]}")
        if self._due:
            raise OutdatedError
        change.keep_snapshots(self._relisted(change, self._kept))
        change.replace_shards(self._replacements)

    def _holders_of(self, ranges: Ranges, kind: str | None = None) -> list[str]:
        """Name the entries that stay and have bytes in those ranges."""

        def search(base: Manifest) -> list[str]:
            names = set[str]()
            for leaf in leaves_of(base, self._kept_of(base.snapshots())):
                entries = self._rest_of(base.load_entries(leaf))
                entries = entries[entries.are(kind)] if kind else entries
                names.update(entries.names[Extents.of(entries).rows_meeting(ranges)].tolist())
            return sorted(names)

        return consistently(self._transaction.storage, search) if ranges else []

    def _coded_against_unused(self) -> Ranges:
        """Return the ranges whose bases no entry uses any more, and which alone keep those from being erased."""
        return dependent_on(Ranges.union(*(shard.base_ranges for shard in self._deltas)) - self._used, self._deltas)

    def _report(self, context: JobContext) -> PruneReport:
        for error in self._damage:
            context.warn(f"a shard was left as it is, since {error}")
        replaced = self._replacements.items()
        freed = sum(old.stored_size - (new.stored_size if new else 0) for old, new in replaced)
        for shard, unused in self._due.items() if self._dry_run else ():
            erased = shard.erased_ranges.nbytes
            freed += shard.stored_size * (unused.nbytes - erased) // (shard.size - erased)
        return PruneReport(
            dataset=self._transaction.storage.location,
            lossy=self._lossy,
            dry_run=self._dry_run,
            deleted_shards=sum(new is None for _, new in replaced),
            rewritten_shards=sum(new is not None for _, new in replaced) + len(self._due) * self._dry_run,
            freed_size=freed,
            **self._facts(context),
            **context.summary(),
        )


class ForgetPlan(PrunePlan):
    def __init__(
        self,
        storage: Storage,
        names: Sequence[str],
        keep_last: int | None,
        across_sources: bool,
        erase: bool,
        dry_run: bool,
        context: JobContext,
    ) -> None:
        self._names, self._keep_last, self.most_unused_share = names, keep_last, 0 if erase else 1 / 4
        self._across_sources = across_sources
        super().__init__(storage, dry_run, context)

    def _choose(self, base: Manifest) -> None:
        if self._keep_last:
            chosen = all_but_the_last(base, self._keep_last, self._across_sources)
        else:
            chosen = list(map(base.snapshot_named, self._names))
        self._forgotten = {snapshot.generation: snapshot for snapshot in chosen}

    def _kept_of(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        if not (kept := [snapshot for snapshot in snapshots if snapshot.generation not in self._forgotten]):
            location = self._transaction.storage.location
            raise UsageError(f"that would forget every snapshot of {location!r}; to be rid of it, delete its folder")
        return kept

    def _has_work(self) -> bool:
        return bool(self._forgotten or self._replacements or self._due or self._has_leftovers)

    def _facts(self, context: JobContext) -> dict[str, Any]:
        gone = [self._forgotten[generation] for generation in sorted(self._forgotten)]
        totals = {"entries": sum(own.entry_count for own in gone), "size": sum(own.size for own in gone)}
        holders = [] if self.most_unused_share else self._holders_of(self._coded_against_unused())
        return totals | {"snapshots": [own.name for own in gone], "removed": [], "shared": holders}


class RemovePlan(PrunePlan):
    """Bytes that no entry uses may be of an earlier version of what is removed. So it erases every one of them."""

    most_unused_share = 0

    def __init__(self, storage: Storage, removal: Removal, dry_run: bool, context: JobContext) -> None:
        self._removal = removal
        super().__init__(storage, dry_run, context)

    def _choose(self, base: Manifest) -> None:
        self._found = self._removal.search(base)
        if absent := self._found.absent:
            hint = "; forget --erase erases what only forgotten ones had" if base.root.pruned else ""
            raise EntryNotFoundError(f"no snapshot of {base.storage.location!r} has an entry {absent[0]!r}{hint}")

    def _rest_of(self, entries: EntryTable) -> EntryTable:
        return entries[~self._removal.covers(entries.names)]

    def _relisted(self, change: Change, snapshots: list[Snapshot]) -> list[Snapshot]:
        assert change.base
        self._found = found = self._removal.search(change.base)
        return [
            replace(
                snapshot,
                size=snapshot.size - found.nbytes[snapshot.name],
                entry_pages=change.without_entries(
                    snapshot, self._removal.may_touch, lambda leaf: found.rests.get(leaf.page)
                ),
            )
            if snapshot.name in found.nbytes
            else snapshot
            for snapshot in snapshots
        ]

    def _facts(self, context: JobContext) -> dict[str, Any]:
        found = self._found
        holders = self._holders_of(Ranges.union(found.ranges, dependent_on(found.ranges, self._deltas)) & self._used)
        # An array is coded only against its own past, but a file may be coded against any file of a forgotten snapshot.
        if found.has_files and (others := self._holders_of(self._coded_against_unused(), FILE)):
            why = f"{some_of(others)} cannot be read without them"
            context.warn(
                f"tensors from forgotten snapshots stay, perhaps of earlier versions of what is removed: {why}"
            )
        totals = {"entries": len(found.sizes), "size": sum(found.sizes.values())}
        return totals | {"snapshots": list(found.nbytes), "removed": sorted(found.sizes), "shared": holders}

    def _warn_of_leftovers(self, context: JobContext) -> None:
        if strays := consistently(self._transaction.storage, _strays):
            why = "they are of a job that may still run, or that no list explains"
            context.warn(f"{some_of(strays)} may hold removed bytes, and were left since {why}")


def _rewrite(
    storage: Storage, batch: str, shard: Shard, unused: Ranges, lane: Lane
) -> tuple[Shard, Shard | DamageError]:
    """The shard may also be missing because another job has freed it, which only the commit can tell."""
    try:
        return shard, erased_copy(storage, batch, shard, unused, lane)
    except DamageError as error:
        return shard, DamageError(str(error))


def _strays(base: Manifest) -> list[str]:
    names = [name for name in base.storage.all_files() if not name.startswith(layout.COMMITS)]
    return sorted(set(names) - base.file_names())
