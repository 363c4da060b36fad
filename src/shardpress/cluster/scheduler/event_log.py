"""What has gone wrong on a cluster, and how its jobs have ended."""

import logging
import time
from collections import Counter, deque
from typing import Literal, NamedTuple

from shardpress.display import printable, readable
from shardpress.jobs.record import JobRecord

logger = logging.getLogger("shardpress.service")

KEPT_EVENTS = 100


def log_to_stderr(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False


class Event(NamedTuple):
    time: float
    kind: Literal["retry", "error"]
    subject: str
    text: str


class EventLog:
    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self.endings: Counter[str] = Counter()
        self.retries = self.errors = 0
        self.start_time, self.last_failure_time = time.time(), 0.0

    def note_retries(self, job_id: str, count: int, causes: list[str]) -> None:
        self.retries += count
        for cause in causes:
            self._add(Event(time.time(), "retry", f"job {job_id}", cause))

    def note_error(self, subject: str, text: str) -> None:
        self.errors += 1
        self._add(Event(time.time(), "error", subject, text))

    def note_status(self, record: JobRecord) -> None:
        logger.info("job %s %s: %s %s", record.id, record.status, record.kind, printable(record.dataset))
        if record.has_ended:
            self.endings[record.status] += 1
        if record.error:
            self.last_failure_time = time.time()
            self.note_error(f"job {record.id}", record.error)

    def note_resumption(self, record: JobRecord, deaths: int) -> None:
        history = f", having been running at {deaths} of the service's deaths" if deaths else ""
        logger.info("job %s is queued again%s", record.id, history)

    def note_suspension(self, record: JobRecord) -> None:
        logger.info("job %s suspended: %s %s", record.id, record.kind, printable(record.dataset))

    def _add(self, event: Event) -> None:
        self.events.append(event)
        logger.info("%s", readable(f"{event.subject}, {event.kind}: {event.text}"))
