"""A job as the process that asked for it sees it, wherever it runs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from shardpress.jobs.record import Ending, JobRecord
from shardpress.latch import Latch


class Handle(ABC):
    def __init__(self, record: JobRecord) -> None:
        self._record = record
        self.ending: Ending | None = None
        self.ended = Latch()
        self._lock = threading.Lock()
        self._at_end: list[Callable[[], None]] = []

    @property
    def record(self) -> JobRecord:
        return self._record

    def fresh_record(self) -> JobRecord:
        """`record` may lag by a fraction of a second."""
        return self.record

    @abstractmethod
    def ask_to_stop(self) -> None: ...

    def stop(self) -> None:
        """Returns once it has ended, in any way."""
        if not self.ended.is_set():
            self.ask_to_stop()
        self.ended.wait()

    def at_end(self, call: Callable[[], None]) -> None:
        """It is called before anyone learns of the end, or at once if that is past."""
        with self._lock:
            if not self.ended.is_set():
                self._at_end.append(call)
                return
        call()

    def end(self, record: JobRecord, ending: Ending) -> None:
        with self._lock:
            self.ending = ending
            while self._at_end:
                self._at_end.pop()()
            self._record = record
            self.ended.set()
