"""A job that a thread of this process drives."""

import threading
import weakref
from collections import deque
from collections.abc import Callable

from shardpress.engine.caller import Caller
from shardpress.engine.context import JobContext
from shardpress.jobs.exit_hook import await_at_exit
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import Ending, JobRecord
from shardpress.jobs.reports import Report

LOCAL_JOBS: weakref.WeakValueDictionary[str, "LocalJob"] = weakref.WeakValueDictionary()
# Only those that are done, since an error's traceback holds the whole plan.
_kept_for_lookup: deque["LocalJob"] = deque(maxlen=200)


class LocalJob(Handle):
    def __init__(self, record: JobRecord, run: Callable[[JobContext], Report], caller: Caller) -> None:
        super().__init__(record)
        self._context = JobContext(record.id)
        self._context.tracker.heed(caller, self.ended)
        LOCAL_JOBS[record.id] = self
        name = f"shardpress-job-{record.id}"
        threading.Thread(target=self._run, args=(run, caller), name=name, daemon=caller.is_daemon).start()

    @property
    def record(self) -> JobRecord:
        return self._record if self._record.has_ended else self._record.updated("running", self._context)

    def ask_to_stop(self) -> None:
        self._context.tracker.stop()

    def _run(self, run: Callable[[JobContext], Report], caller: Caller) -> None:
        ending: Ending
        try:
            caller.follow_gpu()
            ending = run(self._context)
            _kept_for_lookup.append(self)
        except BaseException as error:
            ending = error
        self.end(self._record.ended(ending, self._context), ending)


def launch_here(run: Callable[[JobContext], Report], record: JobRecord, caller: Caller) -> Handle:
    caller.confirm()
    handle = LocalJob(record, run, caller)
    await_at_exit(handle)
    return handle
