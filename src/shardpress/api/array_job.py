"""A job on arrays: a save, a load or a Zarr write. This process drives it, wherever the blocks are worked on."""

import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from shardpress.api.runner import Runner
from shardpress.display import one_line
from shardpress.engine.caller import Caller
from shardpress.engine.context import JobContext
from shardpress.errors import CancelledError
from shardpress.jobs.array_plan import ArrayPlan, run_groups
from shardpress.jobs.handle import Handle
from shardpress.jobs.local_job import LocalJob
from shardpress.jobs.pending_job import PendingJob
from shardpress.jobs.plan import conclude, planned
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.jobs.reports import Report
from shardpress.latch import WAKE_SECONDS, Latch

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("shardpress")

_destinations: weakref.WeakKeyDictionary[Handle, str] = weakref.WeakKeyDictionary()
_launching = threading.Lock()
os.register_at_fork(after_in_child=_destinations.clear)


@dataclass(frozen=True)
class ArrayJob:
    kind: JobKind
    location: str
    planner: Callable[[JobContext], ArrayPlan]
    runner: Runner
    reads_arrays: bool = False
    """Whether it reads arrays of this process. Then it starts only once they may be changed again."""
    destination: str = ""
    """Jobs that have the same one run in the order of their calls."""
    released: Latch = field(default_factory=Latch)

    def pending(self) -> PendingJob:
        return PendingJob(self.kind, self.location, self._launch)

    def _launch(self, record: JobRecord, caller: Caller) -> Handle:
        with _launching:
            earlier = [job for job, its in _destinations.items() if its == self.destination and not job.ended.is_set()]
            handle = LocalJob(partial(self._plan_and_run, earlier), record, caller)
            if self.destination:
                _destinations[handle] = self.destination
        if not caller.waits:
            handle.at_end(partial(_log_failure, handle))
        if self.reads_arrays:
            self.released.wait()
        return handle

    def _plan_and_run(self, earlier: list[Handle], record: JobRecord, context: JobContext) -> Report:
        with ExitStack() as stack:
            stack.callback(self.released.set)
            while earlier:  # or else the newer of two checkpoints would lose the race to commit
                context.raise_if_stopped()
                if earlier[-1].ended.wait(WAKE_SECONDS):
                    earlier.pop()
            with planned(self.planner, context) as plan:
                context.retry(plan.prepare)
                client = self._client_for(plan, stack)
                context.tracker.start(plan.nbytes)
                runner = replace(self.runner, client=client or self.runner.client)
                work = partial(self._run, plan, client, context)
                return runner.run_listed(record, context, work, needs_workers=client is not None)

    def _client_for(self, plan: ArrayPlan, stack: ExitStack) -> "Client | None":
        """Return the client whose workers are to run the blocks' tasks, or None if this process runs them all."""
        if not (plan.lazy or plan.shipments):
            return None
        if self.runner.wants_own_cluster(plan.nbytes or 0):
            return stack.enter_context(self.runner.own_cluster())
        return self.runner.client or next(_clients_holding([work.array for work in plan.lazy]), None)

    def _run(self, plan: ArrayPlan, client: "Client | None", context: JobContext) -> Report:
        device, on_workers = self.runner.device, None
        if client:
            from shardpress.cluster.client.block_tasks import BlockTasks

            on_workers = BlockTasks(client, device, context)
        with plan.explaining_errors():
            results = run_groups(plan, device, context)
            if on_workers:
                results += on_workers.ship(plan.shipments)
        self.released.set()
        if plan.lazy:
            from shardpress.cluster.client.block_graph import run_graph_here

            results += on_workers.run_graph(plan.lazy) if on_workers else run_graph_here(plan.lazy, device, context)
        return conclude(plan, results, context)


def _log_failure(handle: Handle) -> None:
    """Log the error of a job that nobody waits for. A training loop may never ask for the result."""
    if isinstance(error := handle.ending, Exception) and not isinstance(error, CancelledError):
        verb = "load" if handle.record.kind == "load" else "save"
        logger.error("job %s did not %s %r: %s", handle.record.id, verb, handle.record.dataset, one_line(error))


def _clients_holding(arrays: list[Any]) -> Iterator["Client"]:
    """Yield the clients on whose clusters some blocks are persisted, since those can be reached only there."""
    if distributed := sys.modules.get("distributed"):
        yield from (future.client for future in distributed.futures_of(arrays))
