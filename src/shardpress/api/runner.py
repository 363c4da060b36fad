"""Where a job runs. Dask is imported only if it runs there."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from shardpress.api.clients import find_client
from shardpress.cluster.shared_files import SharedFiles
from shardpress.cuda.discovery import can_try_gpu, count_gpus, is_installed
from shardpress.engine.devices import check_device_choice
from shardpress.engine.head_start import HeadStart
from shardpress.engine.progress import DONE, RETRIES, STORED
from shardpress.errors import UsageError
from shardpress.jobs.handle import Handle
from shardpress.jobs.local_job import LocalJob
from shardpress.jobs.plan import Plan, Planner, planned, run_here
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import Report
from shardpress.operations.specs import JobSpec
from shardpress.sizes import whole_number

if TYPE_CHECKING:
    from distributed import Client

Workers = int | Literal["auto"] | None

CLUSTER_START_SECONDS = 5.0
GPU_BYTES_PER_SECOND = 15e9  # of a whole job, with the host's reads and writes
MIRROR_SECONDS = 0.1


def _is_importing_a_parents_script() -> bool:
    """Whether this is a new worker that imports the script. It would start the job again, and Dask would hang."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and getattr(multiprocessing.current_process(), "_inheriting", False)


def _cluster_is_faster(nbytes: int) -> bool:
    """Whether all the GPUs would finish sooner than one, although their cluster has to start first."""
    seconds_on_one = nbytes / GPU_BYTES_PER_SECOND
    if seconds_on_one <= CLUSTER_START_SECONDS or not (can_try_gpu() and is_installed("dask_cuda")):
        return False
    return CLUSTER_START_SECONDS + seconds_on_one / max(count_gpus(), 1) < seconds_on_one


@dataclass(frozen=True)
class Runner:
    """The `device`, `client` and `workers` of a call."""

    device: str
    client: "Client | None"
    workers: Workers
    asks_for_cluster: bool
    """Whether the call named a client or a number of workers, and did not merely find a current client."""

    @classmethod
    def choose(cls, device: str, client: "Client | None", workers: Workers) -> Self:
        check_device_choice(device)
        if workers is not None and workers != "auto":
            workers = whole_number(workers, "workers")
        if client is not None and workers is not None:
            raise UsageError("give a client or a number of workers, not both")
        if workers and _is_importing_a_parents_script():
            sys.exit('error: a script that passes workers must do so under `if __name__ == "__main__":`')
        asks_for_cluster = client is not None or workers not in (None, "auto", 0)
        return cls(device, find_client(client) if workers is None else None, workers, asks_for_cluster)

    def job(self, spec: JobSpec, *, detach: bool = False, retry_of: str | None = None) -> Handle:
        """Make a job that any process can run. A detached one that has no client goes to this account's service."""
        planner, storage, reads, writes = spec.planning()
        client, files = self.client, SharedFiles(reads, writes)
        record = replace(spec.new_record(storage.location), retry_of=retry_of)
        if detach and client is None:
            if self.workers is not None:
                raise UsageError("a detached job needs a cluster that outlives it, not workers of its own")
            from shardpress.service.connect import service_client

            client = service_client()
        if client is None:
            return self.local_job(record, planner, files)
        stored = spec.storable()
        return self._cluster_job(
            client, record, files, detach, planner=planner, spec=stored.to_json(), lacks=stored.lacks
        )

    def local_job(self, record: JobRecord, planner: Planner, files: SharedFiles) -> Handle:
        """Make a job that is planned in this process. Its tasks run here too, unless it starts a cluster for them."""
        return LocalJob(record, partial(self._plan_and_run, planner, files))

    def wants_own_cluster(self, nbytes: int) -> bool:
        if self.workers == "auto":
            return self.device != "cpu" and _cluster_is_faster(nbytes)
        return bool(self.workers)

    def own_cluster(self) -> AbstractContextManager["Client"]:
        from shardpress.service.launch import started

        return started(None if self.workers == "auto" else self.workers, self.device)

    def run_listed(self, job: LocalJob, work: Callable[[], Report], *, needs_workers: bool = False) -> Report:
        """Do a job's work in this thread. If there is a client, its cluster lists the job meanwhile."""
        if self.client is None:
            return work()
        from shardpress.cluster.client.driven_job import run_driven
        from shardpress.cluster.messages import Request
        from shardpress.service.connect import link_to

        record, files = replace(self._with_device(job.record), status="queued"), SharedFiles(writes=job.record.dataset)
        return run_driven(link_to(self.client), Request(record, self.device, files, needs_workers), job.context, work)

    def _with_device(self, record: JobRecord) -> JobRecord:
        return record.about([], {"device": self.device})

    def _plan_and_run(self, planner: Planner, files: SharedFiles, job: LocalJob) -> Report:
        context = job.context
        if not self.wants_own_cluster(sys.maxsize):
            context.may_use_cpu = partial(HeadStart.would_use_cpu, self.device)
            if self.device != "cpu":
                context.expect = HeadStart.expect
        with planned(planner, context) as plan:
            if self.wants_own_cluster(plan.nbytes or 0):
                return self._run_on_own_cluster(planner, plan, files, job)
            start = HeadStart(self.device, plan.codecs, context)
            context.retry(plan.prepare)
            context.tracker.start(plan.nbytes)
            return self.run_listed(job, partial(run_here, plan, start, context))

    def _run_on_own_cluster(self, planner: Planner, plan: Plan, files: SharedFiles, job: LocalJob) -> Report:
        """Hand the plan to a new cluster, and mirror the progress that it makes there."""
        context = job.context
        with self.own_cluster() as client:
            context.retry(plan.prepare)
            context.tracker.start(plan.nbytes)
            so_far = {"planner": planner, "plan": plan, "notes": context.notes, "seconds": context.seconds}
            there = self._cluster_job(client, job.record, files, detach=False, **so_far)
            there.start(is_awaited=False)
            has_ended = False
            while not has_ended:
                has_ended, record = there.ended.wait(MIRROR_SECONDS), there.record
                counts = {DONE: record.progress.done, STORED: record.progress.stored, RETRIES: record.retries}
                context.tracker.reach(counts | record.stage_seconds)
                if context.tracker.is_stopped:
                    there.ask_to_stop()
            return there.record.report()

    def _cluster_job(
        self, client: "Client", record: JobRecord, files: SharedFiles, detach: bool, **details: Any
    ) -> Handle:
        from shardpress.cluster.client.link import ClusterJob
        from shardpress.cluster.messages import Payload, Request
        from shardpress.service.connect import link_to

        details |= {key: Payload.of(details[key]) for key in ("planner", "plan") if key in details}
        record = self._with_device(record)
        return ClusterJob(link_to(client), record, Request(record, self.device, files, **details), detach)
