"""FTP and SFTP. Their servers show a file while it is written, so it is written as a draft and then renamed."""

import operator
import posixpath
import secrets
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from typing import Any, ClassVar, Self

from shardpress.errors import StorageError
from shardpress.retry import warn
from shardpress.storage.access import Access
from shardpress.storage.filesystem import FileSystem, Write
from shardpress.storage.paths import is_within, parents_of
from shardpress.storage.remote.filesystem import Remote

DRAFT_PREFIX = ".shardpress-"
FILE_MODE, FOLDER_MODE = 0o666, 0o777  # from which the server takes its umask
SILENCE_SECONDS = 60
# paramiko tells these from permanent errors only by their words.
LOST_SSH_CONNECTION = ("Server connection dropped", "Socket is closed", "Error reading SSH protocol banner")


class ServerRemote(Remote):
    """A server whose fsspec class also has `create_file`, `create_folder`, `try_chmod` and `try_rmdir`."""

    def access_of_all(self, paths: Iterable[str]) -> Access:
        """Find what the files allow. Several are looked up in listings, since each stat costs a round trip."""
        wanted = set(paths)
        if len(wanted) == 1:
            return self.access_of(path := wanted.pop(), self.stat(path))
        listed = [child for folder in sorted(set(map(posixpath.dirname, wanted))) for child in self.children(folder)]
        found = [(path, self.stat(path) if stat.is_special else stat) for path, stat in listed if path in wanted]
        return reduce(operator.and_, (self.access_of(*item) for item in found), Access())

    def like_all_below(self, path: str) -> Self:
        """Return a copy whose new files are no more open than the most private thing at or below `path`."""
        found = [(path, self.stat(path)), *self.find(path).items()]
        return self.restricted(reduce(operator.and_, (self.access_of(*item) for item in found), Access()))

    def narrow(self, path: str) -> None:
        self.call("restrict", path, lambda filesystem: self._narrow(filesystem, path))

    def privacy_of(self, path: str) -> dict[str, Any]:
        if self.access.anyone or self.access_of(path, self.stat(path)).anyone:
            return {}
        return {"private_to": "owner", "private_like": self.access.cause}

    def _make_folder(self, path: str) -> None:
        """Make a folder and those above it. One that is there already stays as it is."""

        def create(filesystem: Any) -> None:
            if not filesystem.exists(path):  # another thread may have been first
                filesystem.create_folder(path, self.access.limit(FOLDER_MODE))
                self._narrow(filesystem, path)

        if not path.strip("/") or self.stat(path):
            return
        self._make_parent(path)
        try:
            self.call("create", path, create)
        except StorageError:
            if not self.stat(path):  # otherwise another process was first
                raise

    def write(self, path: str, data: bytes | bytearray, draft: str) -> None:
        def write_and_rename(filesystem: Any) -> None:
            self._reserve(filesystem, draft)
            filesystem.pipe_file(draft, data)
            filesystem.mv(draft, path)

        with self._deleted_on_failure(draft):
            self.call("write", path, write_and_rename)

    write_if_absent = FileSystem.write_if_absent  # fsspec's would write in place

    @contextmanager
    def upload(self, path: str) -> Iterator[Write]:
        draft = posixpath.join(posixpath.dirname(path), DRAFT_PREFIX + secrets.token_hex(6))
        self._make_parent(path)
        with self.like(path).create(draft) as write:
            yield write
        with self._deleted_on_failure(draft):
            self.call("write", path, lambda filesystem: filesystem.mv(draft, path))

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        with self._deleted_on_failure(path):
            self.call("write", path, lambda filesystem: self._reserve(filesystem, path))
            with super().create(path) as write:
                yield write

    def delete_all(self, paths: Sequence[str]) -> None:
        """Delete the files, and the folders below the root that this empties, which zarr would take for members."""
        for path in paths:
            self.delete(path)
        for folder in sorted({folder for path in paths for folder in parents_of(path)}, reverse=True):
            if folder.startswith(f"{self.root}/"):
                self.unless_missing("delete", folder, operator.methodcaller("try_rmdir", folder))

    def _make_parent(self, path: str) -> None:
        parent = posixpath.dirname(path)
        (self if is_within(parent, self.root) else self._with(access=Access()))._make_folder(parent)

    def _reserve(self, filesystem: Any, path: str) -> None:
        """Make an empty file that allows no more than it should. It keeps that mode when it is written."""
        if self.access != Access():
            filesystem.create_file(path, self.access.limit(FILE_MODE))
            self._narrow(filesystem, path)

    def _narrow(self, filesystem: Any, path: str) -> None:
        """Restrict a mode, and warn if others can still read. A server may hide modes, or refuse or ignore a change."""
        is_private, stat = not self.access.anyone, self._stat_of(filesystem, filesystem.info(path))
        if stat.mode is None and not is_private:
            return
        mode = self.access.limit(stat.mode if stat.mode is not None else FOLDER_MODE if stat.is_folder else FILE_MODE)
        if mode == stat.mode:
            return
        was_accepted = filesystem.try_chmod(path, mode)
        if is_private and not (was_accepted and self._stat_of(filesystem, filesystem.info(path)).mode in (mode, None)):
            cause = self.access.cause
            warn(f"{self.shown!r} could not be made as private as {cause!r}, since its server sets the modes")

    def _deleted_on_failure(self, path: str) -> AbstractContextManager[None]:
        return self._undone_on_failure(lambda filesystem: filesystem.rm_file(path))

    def _is_transient(self, error: Exception) -> bool:
        return isinstance(error, EOFError) or super()._is_transient(error)  # the server has hung up


class FtpRemote(ServerRemote):
    def _abandon(self, file: Any) -> None:
        """Drop an upload without fsspec's `discard`, which takes the path for a glob and would delete other files."""
        file.closed = True

    def _is_transient(self, error: Exception) -> bool:
        from ftplib import error_temp

        return isinstance(error, error_temp) or super()._is_transient(error)

    def _filesystem_class(self) -> Any:
        from shardpress.storage.remote.ftp_filesystem import FtpFileSystem

        return FtpFileSystem


class SftpRemote(ServerRemote):
    # It keeps no listings, and would hand that option to paramiko, which refuses it.
    _no_caches: ClassVar = {"skip_instance_cache": True}

    def real_path(self, path: str) -> str:
        return str(self.call("read", path, lambda filesystem: filesystem.ftp.normalize(path)))

    def _abandon(self, file: Any) -> None:
        file.close()

    def _is_transient(self, error: Exception) -> bool:
        return str(error).startswith(LOST_SSH_CONNECTION) or super()._is_transient(error)

    def _open(self) -> Any:
        """Connect with a timeout and a finaliser. fsspec would wait for ever, and never close the connection."""
        filesystem = super()._open()
        filesystem.ftp.get_channel().settimeout(SILENCE_SECONDS)
        weakref.finalize(filesystem, filesystem.client.close).atexit = False
        return filesystem

    def _filesystem_class(self) -> Any:
        super()._filesystem_class()  # which says what to install if paramiko is missing
        from shardpress.storage.remote.sftp_filesystem import SftpFileSystem

        return SftpFileSystem
