"""The members of a tar or zip archive. fsspec indexes it once, and would not notice that it is rewritten."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardpress.paths import local_path
from shardpress.remote.filesystem import Remote, Stat


class ArchiveRemote(Remote):
    def find(self, path: str) -> dict[str, Stat]:
        return self.call("list", path, lambda filesystem: self._find(filesystem, path, withdirs=True))

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        """A relative path would name another archive for a worker, or after a change of folder."""
        archive = options.get("fo")
        if isinstance(archive, str | os.PathLike) and not ("://" in str(archive) or options.get("target_protocol")):
            return options | {"fo": local_path(os.path.expanduser(archive))}
        return options

    def _stat_of(self, filesystem: Any, info: dict[str, Any]) -> Stat:
        """A member has the archive's version, since its own time need not change with its content."""
        stat = super()._stat_of(filesystem, info)
        return stat._replace(version=filesystem.indexed_version or stat.version)

    @contextmanager
    def _use(self) -> Iterator[Any]:
        connection = self._connection()
        with connection.use(self._open) as filesystem:
            if self._archive_version(filesystem) != filesystem.indexed_version:
                connection.reset()
            with connection.use(self._open) as current:
                yield current

    def _open(self) -> Any:
        filesystem = super()._open()
        filesystem.indexed_version = self._archive_version(filesystem)
        return filesystem

    def _archive_version(self, filesystem: Any) -> str | None:
        """None if it was given as an open file, if we are the ones who write it, or if its storage cannot tell."""
        from fsspec.core import OpenFile

        archive = getattr(filesystem, "of", None)
        if not isinstance(archive, OpenFile) or archive.mode != "rb":
            return None
        archive.fs.invalidate_cache(archive.path)
        info = archive.fs.info(archive.path)
        stat = super()._stat_of(archive.fs, info)
        return stat.version and f"{stat.size} {stat.version} {info.get('created')}"  # on a disk, that is the ctime
