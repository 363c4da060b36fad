"""Keeping local files no more open than those that they replace."""

import os
import secrets
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from zarr.storage import LocalStore

READ, WRITE, ENTER = stat.S_IROTH, stat.S_IWOTH, stat.S_IXOTH


@dataclass(frozen=True)
class Access:
    """What all of some files and folders allow to accounts other than their owner."""

    grants: frozenset[tuple[int, int, int]]
    """Each is a group, its rights, and the rights of everyone else."""

    @classmethod
    def of(cls, paths: Iterable[str]) -> Self:
        grants = set()
        for path in paths:
            with suppress(FileNotFoundError):  # a link may lead nowhere
                status = os.stat(path)
                grants.add((status.st_gid, _rights(status, 3), _rights(status, 0)))
        return cls(frozenset(grants))

    def restrict(self, path: str, mode: int | None = None) -> bool:
        """Give a path what is allowed of `mode`, or of its own mode, and return whether that changed it."""
        status = os.stat(path)
        allowed = (mode or status.st_mode) & ~self._forbidden(status.st_gid)
        if allowed != status.st_mode:
            os.chmod(path, stat.S_IMODE(allowed))
        return allowed != status.st_mode

    def _forbidden(self, gid: int) -> int:
        """Under another group, an account may change sides, so it gets only what both sides had."""
        group = others = READ | WRITE | ENTER
        for old_gid, old_group, old_others in self.grants:
            group &= old_group if old_gid == gid else old_group & old_others
            others &= old_others if old_gid == gid else old_group & old_others
        return ~(group << 3 | others) & (stat.S_IRWXG | stat.S_IRWXO)


def _rights(status: os.stat_result, shift: int) -> int:
    """Return rights that suit both files and folders: whoever may read a file may also enter the folders above it."""
    bits = status.st_mode >> shift & (READ | WRITE | ENTER)
    if stat.S_ISDIR(status.st_mode):
        return bits if bits & ENTER else 0
    return bits | ENTER if bits & READ else 0


class ModeKeepingStore(LocalStore):  # type: ignore[misc]
    """zarr's own store replaces a file, such as a group's consolidated metadata, with one that has the umask's mode."""

    async def set(self, key: str, value: Any) -> None:
        path = os.path.join(self.root, key)
        if not os.path.exists(path):
            await super().set(key, value)
            return
        draft = f"{path}.{secrets.token_hex(16)}.partial"
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(value.to_bytes())
                file.flush()
                os.fsync(file.fileno())
            Access.of([path]).restrict(draft, os.stat(path).st_mode)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
