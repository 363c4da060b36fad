"""A job on arrays: a save, a load or a Zarr write. This process drives it, wherever the blocks are worked on."""

import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from shardpress.api.runner import Runner
from shardpress.engine.context import JobContext
from shardpress.jobs.array_plan import ArrayPlan, run_groups
from shardpress.jobs.local_job import LocalJob
from shardpress.jobs.plan import conclude, planned
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.jobs.reports import Report
from shardpress.latch import WAKE_SECONDS

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("shardpress")

OWN_ARRAYS = "arrays of its client"  # as a job's source

_destinations: weakref.WeakKeyDictionary["ArrayJob", str] = weakref.WeakKeyDictionary()
_launching = threading.Lock()
os.register_at_fork(after_in_child=_destinations.clear)


class ArrayJob(LocalJob):
    def __init__(
        self,
        kind: JobKind,
        location: str,
        planner: Callable[[JobContext], ArrayPlan],
        runner: Runner,
        reads_arrays: bool = False,
        destination: str = "",
    ) -> None:
        """If it reads arrays of this process, `start` returns only once they may be changed again.

        Jobs that have the same `destination` run in the order of their calls.
        """
        super().__init__(JobRecord.new(kind, location), lambda _: self._plan_and_run(planner))
        self._runner, self._reads_callers_memory, self._destination = runner, reads_arrays, destination

    def _launch(self) -> None:
        with _launching:
            self._earlier = [job.ended for job, its in _destinations.items() if its == self._destination]
            if self._destination:
                _destinations[self] = self._destination
        super()._launch()

    def _plan_and_run(self, planner: Callable[[JobContext], ArrayPlan]) -> Report:
        context = self.context
        while self._earlier:  # or else the newer of two checkpoints would lose the race to commit
            context.raise_if_stopped()
            if self._earlier[-1].wait(WAKE_SECONDS):
                self._earlier.pop()
        with ExitStack() as stack, planned(planner, context) as plan:
            context.retry(plan.prepare)
            client = self._client_for(plan, stack)
            context.tracker.start(plan.nbytes)
            runner = replace(self._runner, client=client or self._runner.client)
            return runner.run_listed(self, partial(self._run_tasks, plan, client), needs_workers=client is not None)

    def _client_for(self, plan: ArrayPlan, stack: ExitStack) -> "Client | None":
        """Return the client whose workers are to run the blocks' tasks, or None if this process runs them all."""
        if not (plan.lazy or plan.shipments):
            return None
        if self._runner.wants_own_cluster(plan.nbytes or 0):
            return stack.enter_context(self._runner.own_cluster())
        return self._runner.client or next(_clients_holding([work.array for work in plan.lazy]), None)

    def _run_tasks(self, plan: ArrayPlan, client: "Client | None") -> Report:
        device, context, on_workers = self._runner.device, self.context, None
        if client:
            from shardpress.cluster.client.block_tasks import BlockTasks

            on_workers = BlockTasks(client, device, context)
        with plan.explaining_errors():
            results = run_groups(plan, device, context)
            if on_workers:
                results += on_workers.ship(plan.shipments)
        if not plan.may_read_again:
            self._launched.set()
        if plan.lazy:
            from shardpress.cluster.client.block_graph import run_graph_here

            results += on_workers.run_graph(plan.lazy) if on_workers else run_graph_here(plan.lazy, device, context)
        if isinstance(outcome := conclude(plan, results, context), Report):
            return outcome
        assert isinstance(outcome, ArrayPlan)
        context.tracker.extend(outcome.nbytes)
        return self._run_tasks(outcome, client)

    def end(self, record: JobRecord) -> None:
        """Log the error of a job that nobody waits for. A training loop may never ask for the result."""
        if record.error and not self.context.tracker.awaited:
            verb = "load" if record.kind == "load" else "save"
            logger.error("job %s did not %s %r: %s", record.id, verb, record.dataset, " ".join(record.error.split()))
        super().end(record)


def _clients_holding(arrays: list[Any]) -> Iterator["Client"]:
    """Yield the clients on whose clusters some blocks are persisted, since those can be reached only there."""
    if distributed := sys.modules.get("distributed"):
        yield from (future.client for future in distributed.futures_of(arrays))
