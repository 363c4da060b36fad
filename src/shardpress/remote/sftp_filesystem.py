"""fsspec's SFTP file system, with the modes that it leaves out."""

from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem


class SftpFileSystem(SFTPFileSystem):  # type: ignore[misc]
    @staticmethod
    def _decode_stat(stat: Any, parent_path: str | None = None) -> dict[str, Any]:
        return dict(SFTPFileSystem._decode_stat(stat, parent_path), mode=stat.st_mode)
