"""A job that a thread of this process drives."""

import weakref
from collections import deque
from collections.abc import Callable

from shardpress.cuda.discovery import gpu_follower
from shardpress.jobs.endings import Ending
from shardpress.jobs.handle import AWAITED_AT_EXIT, Handle
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import Report

LOCAL_JOBS: weakref.WeakValueDictionary[str, "LocalJob"] = weakref.WeakValueDictionary()
# This keeps the last jobs alive for `get_job`, but no failed one, since an error's traceback holds the whole plan.
_kept_for_lookup: deque["LocalJob"] = deque(maxlen=200)


class LocalJob(Handle):
    _reads_callers_memory = False
    """If so, and the job is not awaited, `start` returns only once it has set `_launched`, or has ended."""

    def __init__(self, record: JobRecord, run: Callable[["LocalJob"], Report]) -> None:
        super().__init__(record)
        self._run, self._follow_callers_gpu = run, gpu_follower()

    @property
    def record(self) -> JobRecord:
        return self._record if self._record.has_ended else self._record.updated("running", self.context)

    def ask_to_stop(self) -> None:
        self.context.tracker.stop()

    def _launch(self) -> None:
        self._confirm()
        LOCAL_JOBS[self._record.id] = self
        AWAITED_AT_EXIT.add(self)
        if self.context.tracker.awaited or not self._reads_callers_memory:  # one who waits can then show progress
            self._launched.set()
        ending: Ending
        try:
            self._follow_callers_gpu()
            ending = self._run(self)
            _kept_for_lookup.append(self)
        except BaseException as error:
            ending = error
        del self._run  # it may hold the caller's arrays
        self.end(self._record.ended(ending, self.context))
