"""Paths on a mounted file system, and telling them from URLs."""

import ctypes
import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from shardpress.cuda.device import HostBytes
from shardpress.errors import UsageError, unless_unsupported

PathLike = str | bytes | os.PathLike[str]

FILE_SYSTEM_NAMES = ("lost+found",)

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_FILE_SCHEME = "file://"
# With a space before it, chained to another, or with one slash lost to pathlib.
_SPOILT_URL = re.compile(r"\s+[\w+.-]+://|[\w:]+::[\w+.-]+://|(s3a?|gc?s|https?|az|abfs):/")


def protocol_of(location: object) -> str | None:
    """Return a URL's protocol in lower case, or None for a path or a `file://` URL."""
    match = _SCHEME.match(location) if isinstance(location, str) else None
    return match[1].lower() if match and match[0] != _FILE_SCHEME else None


def local_path(path: PathLike) -> str:
    """Make a path absolute, so that workers agree on it. `..` stays, since a symlink may come before it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path).removeprefix(_FILE_SCHEME)
    if not text or "\0" in text:
        raise UsageError(f"{text[:80]!r} is not a path")
    if protocol := protocol_of(text):
        raise UsageError(f"{protocol}:// URLs are for sources and datasets; give a path on a mounted file system here")
    if _SPOILT_URL.match(text) and not os.path.lexists(text.partition("/")[0]):
        raise UsageError("a path looks like a URL; give a URL as a plain string, with no space before it and no chain")
    if not os.path.isabs(text):
        text = os.path.expanduser(text) if text.startswith("~/") else os.path.join(os.getcwd(), text)
    return "/" + "/".join(part for part in text.split("/") if part not in ("", "."))


def is_within(path: str, folder: str) -> bool:
    """Tell whether a path is that folder or lies below it. Only the text is compared, so give real paths."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def up_to_existing(path: str) -> list[str]:
    """List an absolute path, and the folders above it as far as the first that exists."""
    paths = [path]
    while not os.path.exists(paths[-1]):
        paths.append(os.path.dirname(paths[-1]))
    return paths


def read_at(descriptor: int, buffer: HostBytes, offset: int) -> int:
    """Fill `buffer`, unless the file ends first; returns the bytes read."""
    filled = 0
    while filled < buffer.size and (nbytes := os.preadv(descriptor, [buffer[filled:].data], offset + filled)):
        filled += nbytes
    return filled


def open_without_blocking(path: str, flags: int = os.O_RDONLY) -> int:
    """Open a file so that a FIFO in its place cannot hang the job."""
    return os.open(path, flags | os.O_NONBLOCK)


@contextmanager
def opened_folder(path: str, access: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, access | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    with ExitStack() as stack:
        try:
            descriptor = stack.enter_context(opened_folder(path))
        except PermissionError:  # a parent that we may enter but not read
            return
        with unless_unsupported():
            os.fsync(descriptor)


def sync_file_system(descriptor: int) -> None:
    """Put all that was written to the descriptor's file system on disk. Python has no `syncfs` of its own."""
    with unless_unsupported():
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def joined(*names: str) -> str:
    """Join names with slashes, leaving out the empty ones."""
    return posixpath.join("", *filter(None, names))


def parents_of(name: str) -> list[str]:
    """List the folders above a relative name, outermost first."""
    return list(itertools.accumulate(name.split("/")[:-1], lambda parent, part: f"{parent}/{part}"))
