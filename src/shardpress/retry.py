"""Trying again after transient errors, and telling whichever job the thread works for."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeVar

from shardpress.errors import TransientError

T = TypeVar("T")

DELAYS_SECONDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
PATIENCE_SECONDS = 60.0  # from the first failure, for attempts that are slow to fail

logger = logging.getLogger("shardpress")


class Listener(Protocol):
    def warn(self, message: str) -> None: ...

    def raise_if_stopped(self) -> None: ...

    def back_off(self, problem: str, seconds: float) -> None:
        """Wait before the next attempt, or raise to give up."""


class _Log:
    def warn(self, message: str) -> None:
        logger.warning("%s", message)

    def raise_if_stopped(self) -> None:
        pass

    def back_off(self, problem: str, seconds: float) -> None:
        logger.info("trying again in %.1f s: %s", seconds, problem)
        time.sleep(seconds)


OUTSIDE_JOBS = _Log()
_listener: ContextVar[Listener] = ContextVar("listener", default=OUTSIDE_JOBS)


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn(message: str) -> None:
    _listener.get().warn(message)


def raise_if_stopped() -> None:
    _listener.get().raise_if_stopped()


def retrying(action: Callable[[], T]) -> T:
    """Call `action` until it succeeds. The last error is made permanent, so that outer retries do not multiply."""
    attempts, deadline = 0, 0.0
    while True:
        try:
            return action()
        except TransientError as error:
            attempts += 1
            deadline = deadline or time.monotonic() + PATIENCE_SECONDS
            if attempts > len(DELAYS_SECONDS) or time.monotonic() > deadline:
                raise error.as_permanent(f"{error} (tried {attempts} times)") from error.__cause__
            problem = str(error)
        # Outside the handler, whose traceback would keep the attempt's buffers alive.
        _listener.get().back_off(problem, DELAYS_SECONDS[attempts - 1] * random.uniform(0.7, 1.3))
