"""Where a job runs. Dask is imported only if it runs there."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from shardpress.api.clients import find_client
from shardpress.cluster.shared_files import SharedFiles
from shardpress.engine.caller import Caller
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS, check_device_choice
from shardpress.engine.progress import DONE, RETRIES, STORED
from shardpress.errors import UsageError
from shardpress.jobs.handle import AWAITED_AT_EXIT, Handle
from shardpress.jobs.local_job import LocalJob
from shardpress.jobs.pending_job import PendingJob
from shardpress.jobs.plan import Plan, Planner, planned, run_here
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.jobs.reports import Report
from shardpress.retry import heard_by
from shardpress.sizes import GIB, whole_number

if TYPE_CHECKING:
    from distributed import Client

Workers = int | Literal["auto"] | None

CLUSTER_FROM_NBYTES = 4 * GIB
MIRROR_SECONDS = 0.1


@dataclass(frozen=True)
class Work:
    """A job on a dataset. Workers are checked for the paths that it reads and writes, which may also be URLs."""

    kind: JobKind
    dataset: str
    planner: Planner
    reads: Iterable[str]
    writes: str | None = None
    stays_here: bool = False
    """Whether only this process has its input."""


@dataclass(frozen=True)
class FileWork:
    """A job on a single file. One writer or reader goes through it in order, so a cluster would add nothing."""

    kind: JobKind
    file: str
    run: Callable[[str, JobContext], Report]
    """Does the job, given the choice of device."""


def asks_for_cluster(client: "Client | None", workers: Workers) -> bool:
    return client is not None or workers not in (None, "auto", 0)


def pending_job(work: Work | FileWork, device: str, client: "Client | None", workers: Workers) -> PendingJob:
    if isinstance(work, Work):
        return Runner.choose(device, client, workers).pending_job(work)
    if asks_for_cluster(client, workers):
        raise UsageError("a single file is read or written in this process, not on a cluster")
    runner = Runner.choose(device, None, workers)

    def run(record: JobRecord, context: JobContext) -> Report:
        with heard_by(context):
            return runner.run_listed(record, context, partial(work.run, device, context))

    return PendingJob(work.kind, work.file, partial(LocalJob, run))


def _is_importing_a_parents_script() -> bool:
    """Whether this is a new worker that imports the script. It would start the job again, and Dask would hang."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and getattr(multiprocessing.current_process(), "_inheriting", False)


@dataclass(frozen=True)
class Runner:
    device: str
    client: "Client | None"
    workers: Workers

    @classmethod
    def choose(cls, device: str, client: "Client | None", workers: Workers) -> Self:
        check_device_choice(device)
        if workers is not None and workers != "auto":
            workers = whole_number(workers, "workers")
        if client is not None and workers is not None:
            raise UsageError("give a client or a number of workers, not both")
        if workers and _is_importing_a_parents_script():
            raise UsageError('a script that passes workers must do so under `if __name__ == "__main__":`')
        return cls(device, find_client(client) if workers is None else None, workers)

    def pending_job(self, work: Work, *, detach: bool = False) -> PendingJob:
        """Make the job ready to start. A detached job that has no client goes to this account's service."""
        runner = self
        if detach and self.client is None:
            if self.workers is not None:
                raise UsageError("a detached job needs a cluster that outlives it, not workers of its own")
            from shardpress.service.connect import service_client

            runner = replace(self, client=service_client())
        return PendingJob(work.kind, work.dataset, partial(runner._launch, work, detach))

    def wants_own_cluster(self, nbytes: int) -> bool:
        return nbytes >= CLUSTER_FROM_NBYTES if self.workers == "auto" else bool(self.workers)

    def own_cluster(self) -> AbstractContextManager["Client"]:
        from shardpress.service.launch import started

        return started(None if self.workers == "auto" else self.workers, self.device)

    def run_listed(
        self, record: JobRecord, context: JobContext, work: Callable[[], Report], *, needs_workers: bool = False
    ) -> Report:
        """Do a job's work in this thread. If there is a client, its cluster lists the job meanwhile."""
        if self.client is None:
            return work()
        from shardpress.cluster.client.driven_job import run_driven
        from shardpress.cluster.messages import Request
        from shardpress.service.plugin import link_to

        request = Request(record, self.device, SharedFiles((), record.dataset))
        return run_driven(link_to(self.client), request, context, work, needs_workers=needs_workers)

    def _launch(self, work: Work, detach: bool, record: JobRecord, caller: Caller) -> Handle:
        if self.client is None or work.stays_here:
            return LocalJob(partial(self._plan_and_run, work), record, caller)
        handle = self._submit(self.client, work, record, caller.confirm, planner=work.planner)
        if not detach:
            AWAITED_AT_EXIT.add(handle)
        return handle

    def _plan_and_run(self, work: Work, record: JobRecord, context: JobContext) -> Report:
        with planned(work.planner, context) as plan:
            if self.wants_own_cluster(plan.nbytes or 0) and not work.stays_here:
                return self._run_on_own_cluster(work, record, plan, context)
            executor = EXECUTORS.for_job(context, self.device)
            context.retry(plan.prepare)
            context.tracker.start(plan.nbytes)
            return self.run_listed(record, context, partial(run_here, plan, executor, context))

    def _run_on_own_cluster(self, work: Work, record: JobRecord, plan: Plan, context: JobContext) -> Report:
        with self.own_cluster() as client:
            context.retry(plan.prepare)
            context.tracker.start(plan.nbytes)
            confirm = context.tracker.raise_if_stopped
            handle = self._submit(
                client, work, record, confirm, plan=plan, notes=context.notes, seconds=context.seconds
            )
            has_ended = False
            while not has_ended:
                has_ended, there = handle.ended.wait(MIRROR_SECONDS), handle.record
                counts = {DONE: there.progress.done, STORED: there.progress.stored, RETRIES: there.retries}
                context.tracker.reach(counts | there.stage_seconds)
                if context.tracker.is_stopped:
                    handle.ask_to_stop()
            return handle.report()

    def _submit(
        self, client: "Client", work: Work, record: JobRecord, confirm: Callable[[], None], **details: Any
    ) -> Handle:
        from shardpress.cluster.messages import Payload, Request
        from shardpress.service.plugin import link_to

        details |= {key: Payload.of(details[key]) for key in ("planner", "plan") if key in details}
        request = Request(record, self.device, SharedFiles(work.reads, work.writes), **details)
        return link_to(client).submit(request, confirm)
