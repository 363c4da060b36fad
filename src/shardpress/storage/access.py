"""Which other accounts may use a file. Output allows no more than each of its sources, or than what it replaces."""

import os
import re
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from shardpress.errors import unless_unsupported
from shardpress.retry import warn
from shardpress.storage.paths import is_within

READ, WRITE, SEARCH = 4, 2, 1
ACL = "system.posix_acl_access"
ACL_HEADER_NBYTES, ACL_RULE = 4, struct.Struct("<HHI")  # a tag, the bits, and an account or group
ACL_RULES_UNDER_THE_MASK = (2, 4, 8)  # for a named account, the file's group, and a named group
NO_GROUP = -1
TEAM_FOLDER = stat.S_ISGID | stat.S_IRGRP


@dataclass(frozen=True)
class Access:
    """The read and write bits of every account, and those of one group's members, which include the former."""

    anyone: int = READ | WRITE
    members: int = READ | WRITE
    group: int | None = None
    cause: str | None = field(default=None, compare=False)
    """The path that narrowed the circle of readers last."""

    @classmethod
    def of(cls, path: str, status: os.stat_result, *, is_listed: bool = True) -> Self:
        """Find what a file or folder allows. A folder that is only passed through need only be searchable."""
        members, others = (_usable_bits(status.st_mode, shift, is_listed) for shift in (3, 0))
        # With a list, the group's bits are only its mask, and a rule for one account may shut that out.
        for tag, bits, _ in rules_of(path) if members else ():
            if tag in ACL_RULES_UNDER_THE_MASK:
                members &= _usable_bits(stat.S_IFMT(status.st_mode) | bits, 0, is_listed)
        anyone = members & others  # with mode 604, the group is shut out
        return cls(anyone, members, status.st_gid if members != anyone else None, path)

    @classmethod
    def of_mode(cls, path: str, mode: int, *, is_listed: bool = True) -> Self:
        """Find what a mode from another machine or an archive allows. Its group is not ours, so it grants nothing."""
        anyone = _usable_bits(mode, 3, is_listed) & _usable_bits(mode, 0, is_listed)
        return cls(anyone, anyone, None, path)

    def __and__(self, other: "Access") -> "Access":
        """Return what both allow."""
        group = max(self.group, other.group, key=lambda group: self._bits_of(group) & other._bits_of(group))
        anyone, members = self.anyone & other.anyone, self._bits_of(group) & other._bits_of(group)
        is_narrower = (self.anyone & ~anyone | self.members & ~members) & READ
        return Access(anyone, members, group if members != anyone else None, other.cause if is_narrower else self.cause)

    def limit(self, mode: int, group: int | None = None) -> int:
        """Take from a mode what this does not allow, for a file of that group, or else of any."""
        members, others = (bits and bits | SEARCH for bits in (self._bits_of(group), self.anyone))
        return mode & (~0o077 | members << 3 | others)

    def create_file(self, path: str, umask: int) -> int:
        """Create a file that is at no moment more open than this allows, and return a descriptor for writing."""
        mode = 0o666 & ~umask
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self.limit(mode))
        self._admit_group(path, descriptor, mode)
        return descriptor

    def create_folder(self, path: str, umask: int) -> None:
        """Create a folder that is no more open than this allows. One that is there already stays as it is."""
        mode = 0o777 & ~umask
        with suppress(FileExistsError):
            os.mkdir(path, self.limit(mode))
            self._admit_group(path, path, mode)
            # A set-group-ID folder is a team's. Its members may add to what they can read, if the umask says so.
            with suppress(OSError):
                if mode & stat.S_IWGRP and (own := os.stat(path).st_mode) & TEAM_FOLDER == TEAM_FOLDER:
                    os.chmod(path, own | stat.S_IWGRP)

    def narrow(self, path: str, mode: int | None = None) -> bool:
        """Give a file what this allows of `mode`, or else of its own mode. Returns whether that changed it."""
        own = stat.S_IMODE(os.stat(path).st_mode)
        if (allowed := self.limit(own if mode is None else mode, self.group_of(path))) != own:
            with unless_unsupported():
                os.chmod(path, allowed)
        return allowed != own

    def group_of(self, path: str | int) -> int | None:
        """Return the file's group, unless an ACL would pass the group's right to read on to others."""
        return None if not self.anyone and rules_of(path) else os.stat(path).st_gid

    def _bits_of(self, group: int | None) -> int:
        return self.members if group == self.group else self.anyone

    def _admit_group(self, path: str, file: str | int, mode: int) -> None:
        """Give a new file the group's bits, if it has that group or can be handed to it."""
        if self.group is None or self.limit(mode, self.group) == self.limit(mode):
            return
        with suppress(OSError):
            # A set-group-ID folder has chosen the group, often for a quota.
            if not self.anyone and not os.stat(os.path.dirname(path)).st_mode & stat.S_ISGID:
                os.chown(file, -1, self.group)
            os.chmod(file, self.limit(mode, self.group_of(file)) | os.stat(file).st_mode & stat.S_ISGID)


OWNER_ONLY = Access(anyone=0, members=0)


def access_of(paths: Iterable[str]) -> Access:
    """Return what all those files and folders allow. One that is missing restricts nothing."""
    access = Access()
    for path in paths:
        with suppress(OSError):
            access &= Access.of(path, os.stat(path))
    return access


def access_through(link: str) -> Access:
    """Return what the folders allow that lie on the way to a link's target, but not on the way to the link."""
    access, own_folder, folder = Access(), os.path.realpath(os.path.dirname(link)), os.path.realpath(link)
    while not is_within(own_folder, folder := os.path.dirname(folder)):
        access &= Access.of(folder, os.stat(folder), is_listed=False)
    return access


def privileged_group(path: str, status: os.stat_result) -> int | None:
    """Return the file's group if that may read and others may not, or `NO_GROUP` if its bits are only an ACL's mask."""
    if status.st_mode & 0o044 != 0o040:
        return None
    return status.st_gid if Access.of(path, status).members else NO_GROUP


def privacy_of(path: str, wanted: Access, umask: int) -> dict[str, Any]:
    """Return the fields of a report that say whether the file was made more private than the umask asks for.

    It warns if the file is more open than was wanted.
    """
    found = access_of([path])
    readers = (found.members << 3 | found.anyone) & 0o044
    if (wanted & found).limit(0o044, found.group) != readers:
        warn(f"{path!r} could not be made as private as {wanted.cause!r}, since its file system sets the modes")
    if wanted.anyone or found.anyone or not 0o044 & ~umask & ~readers:
        return {}
    return {"private_to": "group" if readers else "owner", "private_like": wanted.cause}


def current_umask() -> int:
    """Read this process's umask, for workers to keep to. Setting it to find out would disturb other threads."""
    with suppress(OSError, TypeError), open("/proc/self/status", "rb") as status:
        return int(re.search(rb"Umask:\s*(\d+)", status.read())[1], 8)  # type: ignore[index]
    os.umask(umask := os.umask(0o077))  # a kernel that does not show it; other threads' files only get more private
    return umask


def _usable_bits(mode: int, shift: int, is_listed: bool) -> int:
    """Return the read and write bits of the group or of others, or 0 if those accounts cannot read."""
    bits = mode >> shift if is_listed else mode >> shift | READ | WRITE
    needed = READ | SEARCH if stat.S_ISDIR(mode) else READ
    return bits & (READ | WRITE) if bits & needed == needed else 0


def rules_of(path: str | int) -> list[tuple[int, int, int]]:
    """Return the rules of the file's access control list, if it has one."""
    try:
        return list(ACL_RULE.iter_unpack(os.getxattr(path, ACL)[ACL_HEADER_NBYTES:]))
    except OSError:
        return []
