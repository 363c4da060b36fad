"""Keeping slow work off an event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def _resolve(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """A thread for each call: in a pool, one job's long scan would hold up another's, and the process's exit."""
    future: Future[T] = Future()
    work = (future, lambda: function(*arguments))
    threading.Thread(target=_resolve, args=work, name="shardpress-step", daemon=True).start()
    return await asyncio.wrap_future(future)
