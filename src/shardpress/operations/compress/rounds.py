"""Reading files again that have changed while they were read, until they settle."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardpress.display import some_of
from shardpress.engine.context import JobContext
from shardpress.errors import StorageError
from shardpress.formats.dataset.entries import FILE, FOLDER
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.names import to_native_path
from shardpress.jobs.endings import Ending
from shardpress.jobs.reports import CompressReport, Difference
from shardpress.operations.compress.destination import Destination
from shardpress.sizes import KIB
from shardpress.sources.files import ReadPart, Source, SourceReader, Watch
from shardpress.sources.local.holes import first_nonzero
from shardpress.sources.patterns import Exclusions
from shardpress.sources.scan import Scan, scan
from shardpress.sources.selection import Selection, Start
from shardpress.sources.table import SourceTable

ROUNDS = 4
FIRST_PAUSE_SECONDS = 0.05  # it grows fourfold with each round, so that a burst of writes can end
TAIL_NBYTES = 4 * KIB
VANISHED, UNSETTLED = "it vanished while the job ran", "it kept changing while it was read"


@dataclass(frozen=True)
class Round:
    """The sources that a job reads in one go. After the first round, each part that is read is also hashed."""

    sources: SourceTable
    followed: set[str]
    """The names of the symlinks that stand for their targets."""
    skipped: dict[str, str]
    """The names that are left out so far, and why."""
    number: int = 0
    tails: list[ReadPart] = field(default_factory=list)
    """The end of each file that may have only grown, as it was when its length was taken."""

    @classmethod
    def first(cls, found: Scan) -> Self:
        return cls(found.sources, found.followed, dict.fromkeys(found.vanished, VANISHED))

    @property
    def is_careful(self) -> bool:
        return self.number > 0

    def unsettled(self, watches: Iterable[Watch], destination: Destination) -> NDArray[np.bool_]:
        """Tell which sources were not stored as they were at one moment. One that has only grown was."""
        sources, seen = self.sources, Watch()
        if destination.has_landed():  # an earlier attempt at this step has found none
            return np.zeros(len(sources), np.bool_)
        sources[sources.are(FILE) & ((sources.sizes == 0) | (sources.rows["is_sparse"] != 0))].check_unchanged(seen)
        parts = {part.name: [part] for part in self.tails}
        for watch in watches:
            seen.changed |= watch.changed
            for part in watch.parts:
                parts.get(part.name, []).append(part)
        changed = sources[sources.names.among(seen.changed)]
        grown = {
            source.name for source in changed if source.name in parts and _reads_the_same(source, parts[source.name])
        }
        return sources.names.among(seen.changed - grown)[sources.first_links()]

    def next(self, again: SourceTable, destination: Destination, context: JobContext) -> Self:
        """Look at those sources anew.

        The round that it returns may have none. It must still be run, so that a repeated commit leaves out the same.
        """
        if self.number + 1 == ROUNDS:
            return replace(
                self, sources=again[:0], skipped=self.skipped | dict.fromkeys(again.names.tolist(), UNSETTLED)
            )
        context.tracker.sleep(FIRST_PAUSE_SECONDS * 4**self.number)
        local, remote = again[~again.are_remote], again[again.are_remote]
        starts = [Start(source.path, to_native_path(source.name), may_vanish=True) for source in local]
        selection = Selection([], starts, [], Exclusions(None), None)
        found = scan(selection, context, destination.refuse_overlap, self.followed.__contains__)
        destination.restrict(found.access)
        rows = local.rows_named(found.sources.names)
        now = found.sources[is_kept := (rows >= 0) & ~found.sources.are(FOLDER)]
        may_grow = now[now.are(FILE) & (now.sizes >= np.maximum(local.sizes[rows[is_kept]], 1))]
        gone = dict.fromkeys(local.names[now.rows_named(local.names) < 0].tolist(), VANISHED)
        tails = [
            _read_part(source, max(source.size - TAIL_NBYTES, 0), min(source.size, TAIL_NBYTES)) for source in may_grow
        ]
        sources = SourceTable.concatenated([now, remote])
        return type(self)(sources[sources.names.order()], self.followed, self.skipped | gone, self.number + 1, tails)

    def refuse_losses(self, destination: Destination, entries: EntryTable) -> None:
        """Refuse to replace a dataset with one that lacks files, or to store nothing."""
        if self.skipped and (destination.options.overwrite or not entries):
            raise StorageError(f"{self._describe_losses()}, so nothing was committed")
        if self.skipped and not entries.are(FILE).any():
            destination.refuse_replacing_with_nothing(self._describe_losses())

    def ending_for(self, report: CompressReport) -> Ending:
        if not self.skipped:
            return report
        report = replace(report, skipped=[Difference(*item) for item in sorted(self.skipped.items())])
        return StorageError(f"{self._describe_losses()}; the rest was committed", report)

    def _describe_losses(self) -> str:
        return f"cannot store {some_of(sorted(self.skipped))}: {' or '.join(sorted(set(self.skipped.values())))}"


def _read_part(source: Source, offset: int, nbytes: int) -> ReadPart:
    with SourceReader(Watch()) as reader:
        return ReadPart(source.name, offset, nbytes, hashlib.sha256(reader.read_bytes(source, offset, nbytes)).digest())


def _reads_the_same(source: Source, parts: list[ReadPart]) -> bool:
    """All first reads are over by now. So if the second ones agree, the file had those very bytes in between."""
    try:
        for part in parts:
            span = range(part.offset, part.offset + part.size)
            if _read_part(source, *part[1:3]) != part if part.digest else first_nonzero(source.path, span) is not None:
                return False
        status = os.stat(source.path)
    except (OSError, StorageError):
        return False
    return status.st_size >= source.size and status.st_ino == source.stamp[1]
