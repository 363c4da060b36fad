"""A job that is ready to start."""

import secrets
import threading
import time
from collections.abc import Callable

from shardpress.engine.caller import Caller
from shardpress.jobs.handle import Handle
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.latch import Latch


class PendingJob:
    """This exists before the job runs, so `stop` reaches the job wherever Ctrl-C broke into `start`."""

    def __init__(self, kind: JobKind, dataset: str, launch: Callable[[JobRecord, Caller], Handle]) -> None:
        self.id, self.caller = secrets.token_hex(6), Caller()
        self._record, self._launch = JobRecord(self.id, kind, dataset, time.time()), launch
        # Signals raise only in the main thread, so another one launches the job whole or not at all.
        # It is kept, since freeing it runs a finaliser, where Python would drop the interrupt.
        self._thread = threading.Thread(target=self._try_launch, daemon=True)
        self._launched = Latch()
        self._outcome: Handle | BaseException

    def start(self, *, is_awaited: bool) -> Handle:
        """Launch the job. `is_awaited` promises that the caller waits for the end, and stops the job on Ctrl-C."""
        self.caller.waits = is_awaited
        try:
            self._thread.start()
        except RuntimeError as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # it broke into the locking in there
                raise error.__context__ from None
            raise
        self._launched.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def stop(self) -> Handle | None:
        """Stop the job. Return it once it has ended, or None once it is sure never to start."""
        self.caller.has_left = True
        if self.caller.has_confirmed:
            self._launched.wait()
            if isinstance(self._outcome, Handle):
                self._outcome.stop()
                return self._outcome
        return None

    def _try_launch(self) -> None:
        try:
            self._outcome = handle = self._launch(self._record, self.caller)
            if self.caller.has_left:  # and it may not have stayed to see the job stopped
                handle.ask_to_stop()
        except BaseException as error:
            self._outcome = error
        self._launched.set()
