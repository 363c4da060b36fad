"""The few fsspec file systems that a process keeps open. A `Remote` holds none, so that it can be pickled."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

KEPT_CONNECTIONS = 8


class Connection:
    """One file system, opened on first use and shared by all threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._filesystem: Any = None

    @contextmanager
    def use(self, open_filesystem: Callable[[], Any]) -> Iterator[Any]:
        """Lend the file system. Threads take turns unless it is asynchronous, because it may have one socket."""
        with self._lock:
            if self._filesystem is None:
                self._filesystem = open_filesystem()
            filesystem = self._filesystem
            if not _is_thread_safe(filesystem):
                try:
                    yield filesystem
                except (FileNotFoundError, FileExistsError):
                    raise
                except BaseException:
                    self.reset()  # its socket may be dead, or in the middle of an answer
                    raise
                return
        yield filesystem

    def reset(self) -> None:
        """Make the next use open a new file system. The old one closes once no upload refers to it."""
        self._filesystem = None


def _is_thread_safe(filesystem: Any) -> bool:
    """Tell whether it is really asynchronous. A wrapper such as dir:// says that it is, whatever it wraps."""
    wrapped = getattr(filesystem, "fs", None)
    return bool(filesystem.async_impl and getattr(wrapped, "async_impl", True))


def connection_for(key: Hashable) -> Connection:
    return _caches[-1](key)


def _start_afresh() -> None:
    """Let a process open its own connections. It keeps its parent's, since closing them would end their sessions."""
    _caches.append(lru_cache(KEPT_CONNECTIONS)(lambda key: Connection()))


_caches: list[Callable[[Hashable], Connection]] = []
_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)
