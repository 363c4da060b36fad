"""A job that is ready to start."""

import threading
from collections.abc import Callable

from shardpress.coordinator.handle import Handle
from shardpress.coordinator.latch import Latch


class PendingJob:
    """It exists before the job runs, so `stop` reaches the job wherever Ctrl-C broke into `start`."""

    def __init__(self, job_id: str, launch: Callable[[bool], Handle]) -> None:
        self.id, self._launch = job_id, launch
        self._claim, self._launched = threading.Lock(), Latch()
        self._outcome: Handle | BaseException

    def start(self, *, is_awaited: bool) -> Handle:
        """`is_awaited` promises that the caller waits for the end, and stops the job on Ctrl-C."""
        # Signals raise only in the main thread, so another one launches the job whole or not at all.
        # It is kept, since freeing it runs a finaliser, where Python would drop the interrupt.
        self._thread = threading.Thread(target=self._try_launch, args=(is_awaited,), daemon=True)
        self._thread.start()
        self._launched.wait()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def stop(self) -> None:
        """Returns once the job has ended, or is sure never to start."""
        if self._claim.acquire(blocking=False):
            return
        self._launched.wait()
        if isinstance(self._outcome, Handle):
            self._outcome.stop()

    def _try_launch(self, is_awaited: bool) -> None:
        if self._claim.acquire(blocking=False):
            try:
                self._outcome = self._launch(is_awaited)
            except BaseException as error:
                self._outcome = error
            self._launched.set()
