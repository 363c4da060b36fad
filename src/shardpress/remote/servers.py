"""FTP and SFTP. Their servers show a file while it is written, so it is written as a draft and then renamed."""

import posixpath
import secrets
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from shardpress.remote.filesystem import Remote, Write

DRAFT_PREFIX = ".shardpress-"
SILENCE_SECONDS = 60
# paramiko tells these from lasting errors only by their words.
LOST_SSH_CONNECTION = ("Server connection dropped", "Socket is closed", "Error reading SSH protocol banner")


class ServerRemote(Remote):
    def write(self, path: str, data: bytes, draft: str) -> None:
        def write_and_rename(filesystem: Any) -> None:
            filesystem.pipe_file(draft, data)
            filesystem.mv(draft, path)

        with self._deleted_on_failure(draft):
            self.call("write", path, write_and_rename)

    def write_if_absent(self, path: str, data: bytes, draft: str) -> None:
        if self.stat(path) is None:
            self.write(path, data, draft)

    @contextmanager
    def upload(self, path: str) -> Iterator[Write]:
        folder = posixpath.dirname(path)
        draft = posixpath.join(folder, DRAFT_PREFIX + secrets.token_hex(6))
        self.make_folder(folder)
        with self.create(draft) as write:
            self._copy_mode(path, draft)
            yield write
        with self._deleted_on_failure(draft):
            self.call("write", path, lambda filesystem: filesystem.mv(draft, path))

    @contextmanager
    def create(self, path: str) -> Iterator[Write]:
        with self._deleted_on_failure(path), super().create(path) as write:
            yield write

    @contextmanager
    def _deleted_on_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Exception), self._use() as filesystem:  # the storage may be what failed
                filesystem.rm_file(path)
            raise

    def _copy_mode(self, path: str, draft: str) -> None:
        """Give a draft the mode of the file that it will replace, which may be private. FTP has no modes."""

    def _is_passing(self, error: Exception) -> bool:
        return isinstance(error, EOFError) or super()._is_passing(error)  # the server has hung up


class FtpRemote(ServerRemote):
    def _abandon(self, file: Any) -> None:
        """fsspec's `discard` takes the path for a glob, and would delete other files."""
        file.closed = True

    def _is_passing(self, error: Exception) -> bool:
        from ftplib import error_temp

        return isinstance(error, error_temp) or super()._is_passing(error)

    def _filesystem_class(self) -> Any:
        from shardpress.remote.ftp_filesystem import FtpFileSystem

        return FtpFileSystem


class SftpRemote(ServerRemote):
    # It keeps no listings, and would hand that option to paramiko, which refuses it.
    _no_caches: ClassVar = {"skip_instance_cache": True}

    def real_path(self, path: str) -> str:
        return str(self.call("read", path, lambda filesystem: filesystem.ftp.normalize(path)))

    def _abandon(self, file: Any) -> None:
        file.close()

    def _copy_mode(self, path: str, draft: str) -> None:
        def copy(filesystem: Any) -> None:
            mode = filesystem.ftp.stat(path).st_mode
            if mode != filesystem.ftp.stat(draft).st_mode:  # some servers have one mode for all, and refuse a chmod
                filesystem.ftp.chmod(draft, mode & 0o777)

        self.unless_missing("write", path, copy)

    def _is_passing(self, error: Exception) -> bool:
        return str(error).startswith(LOST_SSH_CONNECTION) or super()._is_passing(error)

    def _open(self) -> Any:
        """fsspec would wait for a silent server for ever, and never close the connection or end its thread."""
        filesystem = super()._open()
        filesystem.ftp.get_channel().settimeout(SILENCE_SECONDS)
        weakref.finalize(filesystem, filesystem.client.close).atexit = False
        return filesystem

    def _filesystem_class(self) -> Any:
        super()._filesystem_class()  # which says what to install if paramiko is missing
        from shardpress.remote.sftp_filesystem import SftpFileSystem

        return SftpFileSystem
