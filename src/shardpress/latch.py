"""Waiting in a thread that Ctrl-C may interrupt."""

import math
import threading
import time

WAKE_SECONDS = 0.05


class Latch:
    """An event that is set once.

    `threading.Event` sleeps through a signal that comes just before the wait or goes to another thread, and one that
    comes at the wrong moment leaves it locked for good.
    """

    def __init__(self) -> None:
        self.wakes = 0
        """How often a waiting thread has woken, and so had the chance to notice a signal."""
        self._is_set = False
        self._closed = threading.Lock()
        self._closed.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._closed.release()

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._is_set and (seconds_left := deadline - time.monotonic()) > 0:
            if self._closed.acquire(timeout=min(seconds_left, WAKE_SECONDS)):
                self._closed.release()  # if this is interrupted, other threads see the flag when they next wake
            self.wakes += 1
        return self._is_set
