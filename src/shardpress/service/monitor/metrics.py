"""The figures for Prometheus. Dask serves them on /metrics beside its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from shardpress.display import printable
from shardpress.engine.progress import DONE, STORED
from shardpress.engine.stages import STAGES
from shardpress.jobs.record import ENDED, JobRecord
from shardpress.service.monitor.figures import Overview, WorkerFigures

ENDED_JOBS_SHOWN = 20

Labels = dict[str, str]
Rows = Iterable[tuple[Labels, float | None]]

OVERVIEWS: list[Callable[[], Overview]] = []
"""There is one for each scheduler in this process. As with Dask's own metrics, the newest scheduler's are shown."""


class _Metrics(Collector):
    def collect(self) -> Iterable[Metric]:
        return metrics_of(OVERVIEWS[-1]()) if OVERVIEWS else ()


REGISTRY.register(_Metrics())


def metrics_of(overview: Overview) -> Iterator[Metric]:
    event_log, statuses = overview.event_log, Counter(job.status for job in overview.jobs)
    yield _family("jobs", "Jobs that have not ended", [({"status": s}, statuses[s]) for s in ("queued", "running")])
    yield _family("jobs_ended_total", "Jobs that have ended", [({"status": s}, event_log.endings[s]) for s in ENDED])
    yield _family("retries_total", "Attempts that were made again", [({}, event_log.retries)])
    yield _family("errors_total", "Failed jobs, and workers found unfit", [({}, event_log.errors)])
    ended = [job for job in overview.jobs if job.has_ended][-ENDED_JOBS_SHOWN:]
    yield from _of_jobs([*ended, *(job for job in overview.jobs if job.status == "running")])
    yield from _of_workers(overview.workers)


def _of_jobs(jobs: list[JobRecord]) -> Iterator[Metric]:
    def rows(value: Callable[[JobRecord], float | None]) -> Rows:
        return [({"job_id": job.id}, value(job)) for job in jobs]

    about = [({"job_id": job.id, "kind": job.kind, "dataset": job.dataset, "status": job.status}, 1) for job in jobs]
    yield _family("job_info", "What a job is", about)
    yield _family("job_done_bytes", "Decoded bytes so far", rows(lambda job: job.progress.done))
    yield _family("job_size_bytes", "Decoded bytes in all", rows(lambda job: job.progress.total))
    yield _family("job_compression_ratio", "Decoded bytes for each stored byte", rows(lambda job: job.progress.ratio))
    yield _family("job_left_seconds", "Time left at the rate so far", rows(lambda job: job.seconds_left))
    yield _family("job_retries", "Attempts that were made again", rows(lambda job: job.retries))
    stages = [({"job_id": job.id, "stage": s}, job.stage_seconds.get(s, 0)) for job in jobs for s in STAGES]
    yield _family("job_stage_seconds", "Time in each stage, summed over lanes", stages)


def _of_workers(workers: list[WorkerFigures]) -> Iterator[Metric]:
    def rows(value: Callable[[WorkerFigures], float | None]) -> Rows:
        return [({"worker": worker.name}, value(worker)) for worker in workers]

    yield _family("worker_usable", "Whether it can take work", rows(lambda each: not each.worker.problem))
    yield _family("worker_bytes_per_second", "Decoded bytes a second", rows(lambda worker: worker.rate))
    yield _family("worker_decoded_bytes_total", "Decoded bytes handled", rows(lambda each: each.totals.get(DONE, 0)))
    yield _family("worker_stored_bytes_total", "Stored bytes handled", rows(lambda each: each.totals.get(STORED, 0)))
    stages = [({"worker": worker.name, "stage": s}, worker.totals.get(s, 0)) for worker in workers for s in STAGES]
    yield _family("worker_stage_seconds_total", "Time in each stage, summed over lanes", stages)
    yield _family("gpu_use_ratio", "Share of the time that kernels ran", rows(lambda w: w.gpu.use if w.gpu else None))
    yield _family("gpu_memory_used_bytes", "Memory in use", rows(lambda w: w.gpu.used_nbytes if w.gpu else None))
    yield _family("gpu_memory_size_bytes", "Memory in all", rows(lambda w: w.gpu.total_nbytes if w.gpu else None))


def _family(name: str, meaning: str, rows: Rows) -> Metric:
    """As Prometheus has it, the name of a counter ends in _total. Rows that have no value are left out."""
    kind = "counter" if name.endswith("_total") else "gauge"
    family = Metric(f"shardpress_{name.removesuffix('_total')}", meaning, kind)
    for labels, value in rows:
        if value is not None:
            family.add_sample(f"shardpress_{name}", {key: printable(text) for key, text in labels.items()}, value)
    return family
