"""The shared file system check: telling whether a worker has the client's files, under the same paths."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Self

from shardpress.storage.paths import up_to_existing

CHECKED_PATHS = 16


def file_system_view() -> str:
    """Return a text that is equal for two processes only if they have the same mounts, and so need no check."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/mnt")
    return f"{os.uname().nodename} {os.getpid()}"


class SharedFiles:
    """The local paths to check for a job: some that are `present`, and any that is `made` once the job is planned."""

    def __init__(self, reads: Iterable[str] = (), writes: str | None = None) -> None:
        self.view = file_system_view()
        self.present = tuple(p for p in islice(reads, CHECKED_PATHS) if os.path.isabs(p) and os.path.lexists(p))
        self.made: tuple[str, ...] = (writes,) if writes and os.path.isabs(writes) else ()

    @classmethod
    def of_paths(cls, present: Iterable[str], made: Iterable[str]) -> Self:
        """Return the check for a job whose client is gone. Every worker must pass it."""
        files = cls()
        files.view, files.present, files.made = "", tuple(present), tuple(made)
        return files

    @contextmanager
    def probes(self) -> Iterator[dict[str, str]]:
        """Yield the paths that workers must see now, each with the path that it stands for.

        A folder such as /tmp is on every machine, so only a new file in it can show that it is the same one.
        """
        from tempfile import NamedTemporaryFile

        paths = {path: path for path in self.present}
        with ExitStack() as stack:
            for path in self.made:
                with suppress(OSError):  # the workers' account may be the one that can write there
                    folder = up_to_existing(os.path.dirname(path) if os.path.isfile(path) else path)[-1]
                    paths[stack.enter_context(NamedTemporaryFile(prefix=".shardpress-probe-", dir=folder)).name] = path
            yield paths
