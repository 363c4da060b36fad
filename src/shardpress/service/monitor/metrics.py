"""The figures for Prometheus. Dask serves them on /metrics beside its own."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from shardpress.display import printable
from shardpress.engine.progress import DONE, STORED
from shardpress.engine.stages import STAGES
from shardpress.jobs.record import ENDED, JobRecord
from shardpress.service.monitor.figures import Overview, WorkerFigures

PREFIX = "shardpress_"
# The labels of other metrics whose values no user chooses. Dask's others hold the names of tasks and semaphores.
PUBLIC_LABELS = {"state", "cost_multiplier", "generation", "implementation", "major", "minor", "patchlevel", "version"}

Labels = dict[str, str]
Rows = Iterable[tuple[Labels, float | None]]

OVERVIEWS: list[Callable[[], Overview]] = []
"""There is one for each scheduler in this process. As with Dask's own metrics, the newest scheduler's are shown."""


class _Metrics(Collector):
    def collect(self) -> Iterable[Metric]:
        return metrics_of(OVERVIEWS[-1]()) if OVERVIEWS else ()


class _PublicMetrics(Collector):
    def collect(self) -> Iterator[Metric]:
        for family in REGISTRY.collect():
            labels = {label for sample in family.samples for label in sample.labels}
            if labels <= PUBLIC_LABELS and not family.name.startswith(PREFIX):
                yield family
        yield from metrics_of(OVERVIEWS[-1](), is_public=True) if OVERVIEWS else ()


REGISTRY.register(_Metrics())


def public_metrics() -> bytes:
    """Return what anyone may read. It has no path, and no name or address of anything."""
    return generate_latest(_PublicMetrics())


def metrics_of(overview: Overview, *, is_public: bool = False) -> Iterator[Metric]:
    event_log, statuses = overview.event_log, Counter(job.status for job in overview.active)
    yield _family("jobs", "Jobs that have not ended", [({"status": s}, statuses[s]) for s in ("queued", "running")])
    yield _family("jobs_ended_total", "Jobs that have ended", [({"status": s}, event_log.endings[s]) for s in ENDED])
    yield _family("retries_total", "Attempts that were made again", [({}, event_log.retries)])
    yield _family("errors_total", "Failed jobs, and workers found unfit", [({}, event_log.errors)])
    yield _family("start_time_seconds", "When the service started", [({}, event_log.start_time)])
    yield _family("last_failure_time_seconds", "When a job last failed", [({}, event_log.last_failure_time)])
    waits = (time.time() - job.submitted for job in overview.active if job.status == "queued")
    yield _family("longest_queued_seconds", "The age of the oldest queued job", [({}, max(waits, default=0))])
    stalls = [({"job_id": job_id}, figures.stalled_seconds) for job_id, figures in overview.running.items()]
    yield _family("job_stalled_seconds", "Time since a running job last made progress", stalls)
    yield from _of_jobs([*overview.recent, *(job for job in overview.active if job.status == "running")], is_public)
    yield from _of_workers({each.public_name if is_public else each.name: each for each in overview.workers})


def _of_jobs(jobs: list[JobRecord], is_public: bool) -> Iterator[Metric]:
    def rows(value: Callable[[JobRecord], float | None]) -> Rows:
        return [({"job_id": job.id}, value(job)) for job in jobs]

    def about(job: JobRecord) -> Labels:
        return {"job_id": job.id, "kind": job.kind, "status": job.status} | (
            {} if is_public else {"dataset": job.dataset}
        )

    yield _family("job_info", "What a job is", [(about(job), 1) for job in jobs])
    yield _family("job_done_bytes", "Decoded bytes so far", rows(lambda job: job.progress.done))
    yield _family("job_size_bytes", "Decoded bytes in all", rows(lambda job: job.progress.total))
    yield _family("job_compression_ratio", "Decoded bytes for each stored byte", rows(lambda job: job.progress.ratio))
    yield _family("job_left_seconds", "Time left at the rate so far", rows(lambda job: job.seconds_left))
    yield _family("job_retries", "Attempts that were made again", rows(lambda job: job.retries))
    stages = [({"job_id": job.id, "stage": s}, job.stage_seconds.get(s, 0)) for job in jobs for s in STAGES]
    yield _family("job_stage_seconds", "Time in each stage, summed over lanes", stages)


def _of_workers(workers: dict[str, WorkerFigures]) -> Iterator[Metric]:
    def rows(value: Callable[[WorkerFigures], float | None]) -> Rows:
        return [({"worker": name}, value(worker)) for name, worker in workers.items()]

    yield _family("workers_usable", "Workers that can take work", [({}, sum(w.is_usable for w in workers.values()))])
    yield _family("worker_usable", "Whether it can take work", rows(lambda worker: worker.is_usable))
    yield _family("worker_bytes_per_second", "Decoded bytes a second", rows(lambda worker: worker.rate))
    yield _family("worker_decoded_bytes_total", "Decoded bytes handled", rows(lambda each: each.totals.get(DONE, 0)))
    yield _family("worker_stored_bytes_total", "Stored bytes handled", rows(lambda each: each.totals.get(STORED, 0)))
    stages = [({"worker": name, "stage": s}, each.totals.get(s, 0)) for name, each in workers.items() for s in STAGES]
    yield _family("worker_stage_seconds_total", "Time in each stage, summed over lanes", stages)
    yield _family("gpu_use_ratio", "Share of the time that kernels ran", rows(lambda w: w.gpu.use if w.gpu else None))
    yield _family("gpu_memory_used_bytes", "Memory in use", rows(lambda w: w.gpu.used_nbytes if w.gpu else None))
    yield _family("gpu_memory_size_bytes", "Memory in all", rows(lambda w: w.gpu.total_nbytes if w.gpu else None))


def _family(name: str, meaning: str, rows: Rows) -> Metric:
    """Make a family of metrics.

    As Prometheus has it, the name of a counter ends in _total. Rows that have no value are left out.
    """
    kind = "counter" if name.endswith("_total") else "gauge"
    family = Metric(PREFIX + name.removesuffix("_total"), meaning, kind)
    for labels, value in rows:
        if value is not None:
            family.add_sample(PREFIX + name, {key: printable(text) for key, text in labels.items()}, value)
    return family
