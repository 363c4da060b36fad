"""The interpreter waits for its jobs before it exits."""

import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours, to run later)
import os
import threading
import weakref

from shardpress.jobs.handle import Handle

_awaited_at_exit: weakref.WeakSet[Handle] = weakref.WeakSet()


def await_at_exit(handle: Handle) -> None:
    """Whatever runs or follows the job keeps the handle alive until it has ended."""
    _awaited_at_exit.add(handle)


def _wait_for_jobs() -> None:
    for handle in list(_awaited_at_exit):
        handle.ended.wait()


# Python shuts its executors down before it joins threads, and a Dask client cannot work without them.
# No public hook runs early enough.
threading._register_atexit(_wait_for_jobs)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_awaited_at_exit.clear)
