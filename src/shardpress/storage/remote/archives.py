"""The members of a tar or zip archive. fsspec indexes it once, and would not notice that it is rewritten."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from stat import S_IMODE, S_ISDIR, S_ISLNK
from tarfile import TarInfo
from typing import Any

from shardpress.errors import UsageError
from shardpress.storage.access import Access
from shardpress.storage.filesystem import Stat
from shardpress.storage.paths import local_path
from shardpress.storage.remote.connections import connection_for
from shardpress.storage.remote.filesystem import Remote, mode_in

MADE_ON_UNIX = (3, 19)  # the codes of Unix and macOS in a zip
LONGEST_TARGET_NBYTES = 4096


class ArchiveRemote(Remote):
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        if not options.get("fo"):  # fsspec would open the working directory
            raise UsageError("give the archive as the storage option `fo`; chained URLs are not supported")
        super().__init__(url, options)

    def find(self, path: str) -> dict[str, Stat]:
        return self.call("list", path, lambda filesystem: self._find(filesystem, path, withdirs=True))

    def join(self, folder: str, name: str) -> str:
        return f"{folder}/{name}".strip("/")

    def below_root(self, name: str) -> str:
        return self.join(self._stored_root, name)

    def children(self, path: str) -> Iterator[tuple[str, Stat]]:
        """List a folder. In an archive that `tar c .` made, the top lies under the name `.`."""
        for child, stat in super().children(path):
            yield from self.children(child) if child == "." else [(child, stat)]

    def outer_access(self) -> Access:
        return self.access_of("", Stat(0, mode=self.call("read", "", _archive_mode)))

    @cached_property
    def _stored_root(self) -> str:
        """The root as the archive spells it."""
        dotted = f"./{self.root}".rstrip("/")
        return dotted if self.stat(dotted) else self.root

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        """Make the archive's path absolute, or it would name another one for a worker or after a change of folder."""
        archive = options.get("fo")
        if isinstance(archive, str | os.PathLike) and not ("://" in str(archive) or options.get("target_protocol")):
            return options | {"fo": local_path(os.path.expanduser(archive))}
        return options

    def _stat_of(self, filesystem: Any, info: dict[str, Any]) -> Stat:
        """Describe a member with the archive's version, since its own time need not change with its content."""
        stat = super()._stat_of(filesystem, info)
        return stat._replace(version=filesystem.indexed_version or stat.version)

    @contextmanager
    def _use(self) -> Iterator[Any]:
        connection = connection_for(self._connection_key)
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
        """Return the archive's version, or None if it was given as an open file, is being written, or has none."""
        if not (archive := _archive_file(filesystem)):
            return None
        archive.fs.invalidate_cache(archive.path)
        info = archive.fs.info(archive.path)
        stat = super()._stat_of(archive.fs, info)
        return stat.version and f"{stat.size} {stat.version} {info.get('created')}"  # on a disk, that is the ctime


class TarRemote(ArchiveRemote):
    """A tar archive, whose links, FIFOs and devices are told from files. fsspec shows them all as files."""

    def real_path(self, path: str) -> str:
        def resolve(filesystem: Any) -> str:
            member = filesystem.members.get(posixpath.normpath(path))
            return file.name if member and (file := _file_behind(filesystem.tar, member)) else path

        return self.call("read", path, resolve)

    def stat(self, path: str) -> Stat | None:
        def follow(filesystem: Any) -> Stat:
            stat = self._stat_of(filesystem, filesystem.info(path))
            if not stat.is_special:
                return stat
            member = filesystem.members[posixpath.normpath(path)]
            if file := _file_behind(filesystem.tar, member):
                return stat._replace(size=file.size, mode=S_IMODE(file.mode), is_special=False)
            return stat._replace(size=0, target=member.linkname, is_special=False) if member.issym() else stat

        return self.unless_missing("read", path, follow)

    def _stat_of(self, filesystem: Any, info: dict[str, Any]) -> Stat:
        member = filesystem.members.get(posixpath.normpath(info["name"]))
        is_special = member and not (member.isreg() or member.isdir())
        return super()._stat_of(filesystem, info | {"type": "other"} if is_special else info)

    def _open(self) -> Any:
        filesystem = super()._open()
        filesystem.members = {posixpath.normpath(member.name): member for member in filesystem.tar}
        return filesystem


class ZipRemote(ArchiveRemote):
    def _stat_of(self, filesystem: Any, info: dict[str, Any]) -> Stat:
        """Describe a member. A zip that was made on Unix has modes, and holds a symlink's target as its content."""
        stat = super()._stat_of(filesystem, info)
        mode = info["external_attr"] >> 16 if info.get("create_system") in MADE_ON_UNIX else 0
        if S_ISLNK(mode):
            target = self._read(filesystem, info["name"], 0, LONGEST_TARGET_NBYTES + 1)
            return stat._replace(size=0, target=target.decode("utf-8", "surrogateescape"))
        return stat._replace(mode=S_IMODE(mode)) if mode and S_ISDIR(mode) == stat.is_folder else stat


def _archive_file(filesystem: Any) -> Any:
    from fsspec.core import OpenFile

    archive = getattr(filesystem, "of", None)
    return archive if isinstance(archive, OpenFile) and archive.mode == "rb" else None


def _archive_mode(filesystem: Any) -> int | None:
    if not (archive := _archive_file(filesystem)):
        return None
    if "sftp" in archive.fs.protocol:  # fsspec leaves the mode out
        return S_IMODE(archive.fs.ftp.stat(archive.path).st_mode)
    return mode_in(archive.fs.info(archive.path))


def _file_behind(tar: Any, member: TarInfo) -> TarInfo | None:
    """Find the regular file that a member leads to. tarfile would look for an absolute target below the link."""
    seen = set()
    while member not in seen and (member.islnk() or (member.issym() and not member.linkname.startswith("/"))):
        seen.add(member)
        try:
            member = tar._find_link_target(member)
        except KeyError:
            return None
    return member if member.isreg() else None
