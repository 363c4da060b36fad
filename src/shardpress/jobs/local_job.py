"""A job that a thread of this process drives."""

import threading
import weakref
from collections import deque
from collections.abc import Callable

from shardpress.engine.caller import Caller
from shardpress.engine.context import JobContext
from shardpress.jobs.handle import AWAITED_AT_EXIT, Handle
from shardpress.jobs.record import Ending, JobRecord
from shardpress.jobs.reports import Report

Run = Callable[[JobRecord, JobContext], Report]

LOCAL_JOBS: weakref.WeakValueDictionary[str, "LocalJob"] = weakref.WeakValueDictionary()
# This keeps the last jobs alive for `get_job`, but no failed one, since an error's traceback holds the whole plan.
_kept_for_lookup: deque["LocalJob"] = deque(maxlen=200)


class LocalJob(Handle):
    def __init__(self, run: Run, record: JobRecord, caller: Caller) -> None:
        caller.confirm()
        super().__init__(record)
        self._context = JobContext(record.id)
        self._context.tracker.heed(caller, self.ended)
        LOCAL_JOBS[record.id] = self
        name = f"shardpress-job-{record.id}"
        threading.Thread(target=self._run, args=(run, caller), name=name, daemon=caller.is_daemon).start()
        AWAITED_AT_EXIT.add(self)

    @property
    def record(self) -> JobRecord:
        return self._record if self._record.has_ended else self._record.updated("running", self._context)

    def ask_to_stop(self) -> None:
        self._context.tracker.stop()

    def _run(self, run: Run, caller: Caller) -> None:
        ending: Ending
        try:
            caller.follow_gpu()
            ending = run(self._record, self._context)
            _kept_for_lookup.append(self)
        except BaseException as error:
            ending = error
        self.end(self._record.ended(ending, self._context), ending)
