"""The jobs that have ended, for as long as the scheduler's plugin remembers them."""

import time
from collections import OrderedDict

from shardpress.cluster.messages import JobNews
from shardpress.errors import JobNotFoundError
from shardpress.jobs.record import Ending, JobRecord

LINGER_SECONDS = 30.0


class EndedJobs:
    """One that drops out of the history lingers for the client that waits for it, however short the history is."""

    def __init__(self, history_length: int) -> None:
        self._history_length = history_length
        self._history: OrderedDict[str, JobNews] = OrderedDict()
        self._lingering: OrderedDict[str, tuple[float, JobNews]] = OrderedDict()

    def add(self, record: JobRecord, ending: Ending) -> None:
        self._history[record.id] = record, ending
        while len(self._history) > self._history_length:
            job_id, state = self._history.popitem(last=False)
            self._lingering[job_id] = time.monotonic() + LINGER_SECONDS, state

    def records(self) -> list[JobRecord]:
        return [record for record, _ in self._history.values()]

    def state(self, job_id: str) -> JobNews:
        if job_id not in self._history:
            raise JobNotFoundError(f"the cluster has no job {job_id!r}; it remembers the last {self._history_length}")
        return self._history[job_id]

    def awaited_state(self, job_id: str) -> JobNews | None:
        return self._lingering[job_id][1] if job_id in self._lingering else self._history.get(job_id)

    def expire(self) -> None:
        while self._lingering and next(iter(self._lingering.values()))[0] < time.monotonic():
            self._lingering.popitem(last=False)
