"""A job as the process that asked for it sees it, wherever it runs."""

import threading
from abc import ABC, abstractmethod

from shardpress.coordinator.record import Ending, JobRecord


class Handle(ABC):
    def __init__(self, record: JobRecord) -> None:
        self._record = record
        self.ending: Ending | None = None
        self.ended = threading.Event()

    @property
    def record(self) -> JobRecord:
        return self._record

    def fresh_record(self) -> JobRecord:
        """`record` may lag by a fraction of a second."""
        return self.record

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    def end(self, record: JobRecord, ending: Ending) -> None:
        self._record, self.ending = record, ending
        self.ended.set()
