"""fsspec's SFTP file system, with the modes that it leaves out."""

from collections.abc import Callable
from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem
from paramiko import SFTPAttributes
from paramiko.sftp import CMD_CLOSE, CMD_OPEN, SFTP_FLAG_CREATE, SFTP_FLAG_TRUNC, SFTP_FLAG_WRITE


class SftpFileSystem(SFTPFileSystem):  # type: ignore[misc]
    def create_file(self, path: str, mode: int) -> None:
        """Create an empty file with its mode. paramiko's `open` sends none, and a later `chmod` leaves a gap."""
        attributes = SFTPAttributes()
        attributes.st_mode = mode
        _, answer = self.ftp._request(CMD_OPEN, path, SFTP_FLAG_WRITE | SFTP_FLAG_CREATE | SFTP_FLAG_TRUNC, attributes)
        self.ftp._request(CMD_CLOSE, answer.get_binary())

    def create_folder(self, path: str, mode: int) -> None:
        self.ftp.mkdir(path, mode)

    def try_chmod(self, path: str, mode: int) -> bool:
        return self._is_accepted(self.ftp.chmod, path, mode)

    def try_rmdir(self, path: str) -> bool:
        return self._is_accepted(self.ftp.rmdir, path)

    def _is_accepted(self, request: Callable[..., None], path: str, *arguments: int) -> bool:
        try:
            request(path, *arguments)
        except OSError:
            self.ftp.stat(path)  # which raises if the fault was the connection's
            return False
        return True

    @staticmethod
    def _decode_stat(stat: Any, parent_path: str | None = None) -> dict[str, Any]:
        return dict(SFTPFileSystem._decode_stat(stat, parent_path), mode=stat.st_mode)
