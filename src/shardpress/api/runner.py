"""Where a job runs. Dask is imported only if it runs there."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

from shardpress.api.clients import find_client, service_client
from shardpress.api.job import report_of
from shardpress.engine.caller import Caller
from shardpress.engine.context import JobContext
from shardpress.engine.devices import EXECUTORS, check_device_choice
from shardpress.engine.progress import DONE, RETRIES, STORED
from shardpress.errors import UsageError
from shardpress.jobs.exit_hook import await_at_exit
from shardpress.jobs.handle import Handle
from shardpress.jobs.local_job import launch_here
from shardpress.jobs.pending_job import PendingJob
from shardpress.jobs.plan import Plan, Planner, abandoned_on_failure, run_here
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.jobs.reports import Report
from shardpress.retry import heard_by
from shardpress.sizes import GIB, whole_number

if TYPE_CHECKING:
    from distributed import Client

Workers = int | Literal["auto"] | None

CLUSTER_FROM_NBYTES = 4 * GIB
CHECKED_PATHS = 16
OWN_FILES = ("/dev/stdin", "/dev/fd/", "/proc/self/")
MIRROR_SECONDS = 0.1


@dataclass(frozen=True)
class Work:
    kind: JobKind
    dataset: str
    planner: Planner
    reads: Iterable[str]
    writes: str | None = None
    """Like `reads`, it may be a URL."""
    stays_here: bool = False
    """Whether only this process has its input."""


@dataclass(frozen=True)
class FileWork:
    """On a single file. One writer or reader goes through it in order, so a cluster would add nothing."""

    kind: JobKind
    file: str
    run: Callable[[str, JobContext], Report]
    """Given the choice of device."""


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
            return runner.listed(record, context, partial(work.run, device, context))

    return PendingJob(work.kind, work.file, lambda record, caller: launch_here(partial(run, record), record, caller))


def _is_importing_a_parents_script() -> bool:
    """As a new worker does. It would start the script's job again, and Dask would wait for it for ever."""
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
        """A detached job that has no client goes to this account's service."""
        runner = self
        if detach and self.client is None:
            if self.workers is not None:
                raise UsageError("a detached job needs a cluster that outlives it, not workers of its own")
            runner = replace(self, client=service_client())
        return PendingJob(work.kind, work.dataset, partial(runner._launch, work, detach))

    def wants_own_cluster(self, nbytes: int) -> bool:
        return nbytes >= CLUSTER_FROM_NBYTES if self.workers == "auto" else bool(self.workers)

    def own_cluster(self) -> AbstractContextManager["Client"]:
        from shardpress.cluster.launch import started

        return started(None if self.workers == "auto" else self.workers, self.device)

    def listed(self, record: JobRecord, context: JobContext, work: Callable[[], Report]) -> Report:
        """Do a job's work in this process. If there is a client, its cluster shows the job meanwhile."""
        if self.client is None:
            return work()
        from shardpress.cluster.client.listing import run_listed

        return run_listed(self.client, record, context, work)

    def _launch(self, work: Work, detach: bool, record: JobRecord, caller: Caller) -> Handle:
        if self.client is None or work.stays_here:
            return launch_here(partial(self._plan_and_run, work, record), record, caller)
        handle = self._submit(self.client, work, record, caller.confirm, planner=work.planner)
        if not detach:
            await_at_exit(handle)
        return handle

    def _plan_and_run(self, work: Work, record: JobRecord, context: JobContext) -> Report:
        plan = context.retry(partial(work.planner, context))
        with abandoned_on_failure(plan.abandon, context):
            if self.wants_own_cluster(plan.nbytes or 0) and not work.stays_here:
                return self._run_on_own_cluster(work, record, plan, context)
            executor = EXECUTORS.for_job(context, self.device)
            context.retry(plan.prepare)
            context.tracker.start(plan.nbytes)
            return self.listed(record, context, partial(run_here, plan, executor, context))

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
            return report_of(handle)

    def _submit(
        self, client: "Client", work: Work, record: JobRecord, confirm: Callable[[], None], **details: Any
    ) -> Handle:
        from shardpress.cluster.client.link import Link
        from shardpress.cluster.identity import file_system_view
        from shardpress.cluster.messages import Payload, Request, SharedFiles

        present = tuple(
            path for path in islice(work.reads, CHECKED_PATHS) if os.path.isabs(path) and os.path.lexists(path)
        )
        if own := [path for path in present if path.startswith(OWN_FILES)]:
            raise UsageError(f"{own[0]!r} is this process's own, so no worker can read it")
        made = (work.writes,) if work.writes and os.path.isabs(work.writes) else ()
        details |= {key: Payload.of(details[key]) for key in ("planner", "plan") if key in details}
        request = Request(record, self.device, SharedFiles(file_system_view(), present, made), **details)
        return Link.of(client).submit(request, confirm)
