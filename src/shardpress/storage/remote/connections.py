"""The few fsspec file systems that a process keeps open. A `Remote` holds none, so that it can be pickled."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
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


class _Connections:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: OrderedDict[Hashable, Connection] = OrderedDict()
        self._inherited: list[Connection] = []

    def get(self, key: Hashable) -> Connection:
        with self._lock:
            self._recent[key] = connection = self._recent.pop(key, None) or Connection()
            oldest = self._recent.popitem(last=False) if len(self._recent) > KEPT_CONNECTIONS else None
        del oldest  # outside the lock, since closing may wait for a server
        return connection

    def after_fork(self) -> None:
        """Let a child open its own connections. It never closes its parent's, which would end their sessions."""
        self._lock = threading.Lock()
        self._inherited += self._recent.values()
        self._recent.clear()


CONNECTIONS = _Connections()
os.register_at_fork(after_in_child=CONNECTIONS.after_fork)
