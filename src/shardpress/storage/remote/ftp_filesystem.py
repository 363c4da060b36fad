"""fsspec's FTP file system, without its habit of taking any error for a missing file or an empty folder."""

import ftplib
import io
import posixpath
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem, _mlsd2

UNKNOWN_COMMAND = ("500", "502")
TYPES = {"file": "file", "dir": "directory", "cdir": "directory", "pdir": "directory"}


class _RangeEndedError(Exception):
    pass


class FtpFileSystem(FTPFileSystem):  # type: ignore[misc]
    """FTP has one code for a missing file and a forbidden one. Only the folder's listing tells them apart."""

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[dict[str, Any]]:
        path = self._strip_protocol(path)
        try:
            rows = self._rows(path)
        except ftplib.error_perm:
            if (info := self.info(path))["type"] == "directory":
                raise
            return [info]
        return [
            _info(posixpath.join(path, posixpath.basename(name)), facts)
            for name, facts in rows
            if name not in (".", "..") and facts["type"].lower() not in ("cdir", "pdir")
        ]

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        """Describe a file, by asking for it alone if the server can. fsspec lists the whole folder for each."""
        path = self._strip_protocol(path)
        if path != "/":
            with suppress(ftplib.error_perm):
                facts = self.ftp.sendcmd(f"MLST {path}").split("\n")[1].lstrip().partition("; ")[0]
                pairs = (fact.partition("=") for fact in facts.split(";"))
                return _info(path, {key.lower(): value for key, _, value in pairs})
        return dict(super().info(path))

    def cat_file(self, path: str, start: int, end: int) -> bytes:
        """Read a range without asking for the size first, which would cut short a file that is then replaced."""
        data = bytearray()

        def receive(piece: bytes) -> None:
            data.extend(piece)
            if len(data) > end - start:
                raise _RangeEndedError

        try:
            self.ftp.retrbinary(f"RETR {path}", receive, self.blocksize, start or None)
        except _RangeEndedError:
            with suppress(ftplib.error_temp, ftplib.error_perm):
                self.ftp.voidresp()
        except ftplib.error_perm:
            if start < self.info(path)["size"]:
                raise
        return bytes(data[: end - start])

    def rm_file(self, path: str) -> None:
        try:
            self.ftp.delete(path)
        except ftplib.error_perm:
            self.info(path)  # which raises if the file is missing
            raise

    def create_file(self, path: str, mode: int) -> None:
        """Create an empty file. FTP cannot give a mode with a new file or folder, so `try_chmod` must follow."""
        self.ftp.storbinary(f"STOR {path}", io.BytesIO())

    def create_folder(self, path: str, mode: int) -> None:
        self.ftp.mkd(path)

    def try_chmod(self, path: str, mode: int) -> bool:
        with suppress(ftplib.error_perm):
            return bool(self.ftp.voidcmd(f"SITE CHMOD {mode:03o} {path}"))
        return False

    def try_rmdir(self, path: str) -> bool:
        with suppress(ftplib.error_perm):
            return bool(self.ftp.rmd(path))
        return False

    def _connect(self) -> None:
        """Connect, and ask for modes in listings. Servers ignore the name of a fact that they do not know."""
        super()._connect()
        with suppress(ftplib.error_perm):
            self.ftp.sendcmd("OPTS MLST type;size;modify;unix.mode;")

    def _rows(self, folder: str) -> list[tuple[str, dict[str, str]]]:
        try:
            return list(self.ftp.mlsd(folder))
        except ftplib.error_perm as error:
            if not str(error).startswith(UNKNOWN_COMMAND):
                raise
        # vsftpd has only LIST, which takes a path for a pattern, hides dot files, and shows a link with its own size.
        self.ftp.cwd(folder)
        rows = _mlsd2(self.ftp, "-a")
        if not rows and "failed to open" in (answer := self.ftp.retrlines("LIST -a", lambda line: None)):
            raise ftplib.error_perm(answer)  # vsftpd says so with the code for success
        return [(name, facts if facts["unix.mode"][0] in "-d" else {"type": "other"}) for name, facts in rows]


def _info(path: str, facts: dict[str, str]) -> dict[str, Any]:
    info = {"name": path, "type": TYPES.get(facts["type"].lower(), "other"), "size": int(facts.get("size", 0))}
    info["unix.mode"] = facts.get("unix.mode", "")
    with suppress(ValueError):  # the times in LIST are too coarse to show a change
        return info | {"mtime": datetime.strptime(facts.get("modify", "")[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)}
    return info
