"""A snapshot of standard input or of a command's output.

A pipe cannot be read again if another job frees the pieces that it counted on. So all of its pieces are stored at
first, and those that the dataset holds too are erased just before the commit.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from shardpress.engine.context import JobContext
from shardpress.engine.executor import Task
from shardpress.engine.pieces import LOOKBACK_NBYTES, MAX_PIECE_NBYTES
from shardpress.formats.dataset.extents import Extents
from shardpress.formats.dataset.manifest import consistently
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.piped import HELD_NBYTES, PipeReadingPlan
from shardpress.operations.snapshot.cutting import OVERLAP_NBYTES, Cutter, stride_for
from shardpress.operations.snapshot.finalising import FinalisingPlan
from shardpress.operations.snapshot.ledger import pieces_of
from shardpress.operations.snapshot.unchanged import missing_from
from shardpress.storage.files import filling_from


class PipedSnapshotPlan(PipeReadingPlan, FinalisingPlan):
    @property
    def _stride(self) -> int:
        return stride_for(self._piped.shard_size)

    def _reading_tasks(self) -> tuple[int, Iterator[Task]]:
        return max(HELD_NBYTES // (self._stride + OVERLAP_NBYTES), 1), self._cutters()

    def _cutters(self) -> Iterator[Task]:
        data, recipe, start = np.empty(0, np.uint8), None, 0
        storage, batch = self._destination.storage.strict(), self._destination.batch
        for number, first in enumerate(itertools.count(0, self._stride)):
            kept, start = data[max(first - LOOKBACK_NBYTES, 0) - start :], max(first - LOOKBACK_NBYTES, 0)
            data = self._piped.read(first + self._stride + MAX_PIECE_NBYTES - self._piped.size, kept)
            if first >= self._piped.size:
                return
            recipe = recipe or self._piped.recipe_for(data)
            own, edges = range(first, min(first + self._stride, self._piped.size)), np.array([start, self._piped.size])
            origin = 0 if self._options.method.uses_items else None
            cutter = Cutter(storage, batch, number, recipe, self._index, own, edges, origin)
            yield partial(cutter, fill_at=filling_from(data, start))

    def _after_reading(self, results: list[Any], context: JobContext) -> CompressReport | Plan:
        self._piped.check_not_empty(context)
        self._piped.close()
        cuts, entries = sorted(results, key=lambda cut: cut.number), self._piped.entries()
        self._ledger = self._ledger.with_shards(cuts).with_entries(entries, *pieces_of(cuts, Extents.of(entries)))
        if self._destination.has_base:
            self._note_lost(consistently(self._destination.storage, missing_from), context)
        return self._finalise(context)
