"""Calls in the background. A `ThreadPoolExecutor` takes none once the main thread has ended, but a job may go on.

Libraries have such pools too. So S3, Zarr, Dask, the look-up of a host and the first import of fsspec fail by then.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")


class Threads:
    """Up to `count` threads, each of which ends when no call is waiting.

    A call shares its caller's context, so that the caller's job hears of its retries and can cancel it.
    """

    def __init__(self, count: int, name: str) -> None:
        self._count, self._name, self._lock = count, name, threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], object]]] = deque()
        self._running: set[threading.Thread] = set()

    def begin(self, call: Callable[..., R], *arguments: object) -> "Future[R]":
        from concurrent.futures import Future  # not at the top, where it would slow every command's start

        future = Future[R]()
        with self._lock:
            self._waiting.append((future, partial(contextvars.copy_context().run, call, *arguments)))
            if len(self._running) < self._count:
                (thread := threading.Thread(target=self._work, name=self._name)).start()
                self._running.add(thread)
        return future

    def close(self) -> None:
        """Drop the calls that have no thread yet, and wait for the others."""
        with self._lock:
            while self._waiting:
                self._waiting.pop()[0].cancel()
            running = list(self._running)
        for thread in running:
            thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _work(self) -> None:
        while self._make_next_call():
            pass

    def _make_next_call(self) -> bool:
        with self._lock:
            if not self._waiting:
                self._running.discard(threading.current_thread())
                return False
            future, call = self._waiting.popleft()
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
        return True


def made_ahead(items: Iterator[R], count: int) -> Generator[R, None, None]:
    """Yield the items, none of which is None, while one thread makes up to `count` more. Closing waits for that."""
    with Threads(1, "shardpress-ahead") as thread:
        coming = deque(thread.begin(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.begin(next, items, None))
            yield item


@contextmanager
def one_behind(call: Callable[[T], object]) -> Iterator[Callable[[T], None]]:
    """Give a call that waits for the one before it, and then only begins. Leaving waits for the last."""

    def wait() -> None:
        if begun:
            begun.pop().result()

    def begin(argument: T) -> None:
        wait()
        begun.append(thread.begin(call, argument))

    begun: list[Future[object]] = []
    with Threads(1, "shardpress-behind") as thread:
        try:
            yield begin
        finally:
            wait()
