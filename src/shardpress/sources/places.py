"""Where a single file is: at an absolute path, behind a URL, or in a standard stream."""

import glob
import os
import stat
from contextlib import suppress
from typing import Final, Literal

from shardpress.storage.filesystem import FileSystem, Stat
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike
from shardpress.storage.remote import filesystem_at
from shardpress.storage.remote.options import StorageOptions

STANDARD_STREAM: Final = "-"
OWN_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")

Place = FileSystem | Literal["-"]
"""The file is the root of the file system."""


def place_of(location: PathLike, options: StorageOptions) -> Place:
    return STANDARD_STREAM if location == STANDARD_STREAM else filesystem_at(location, options)


def name_of(place: Place) -> str:
    """Return the path or URL without its secrets."""
    return place if isinstance(place, str) else place.shown


def last_name_of(place: Place) -> str:
    if isinstance(place, str) or place.has_folders:
        return os.path.basename(name_of(place))
    from shardpress.sources.remote_scan import name_on_the_web

    return name_on_the_web(place).replace("/", "_").replace("\0", "_")


def is_spelt_as_folder(location: PathLike) -> bool:
    return isinstance(location, str | bytes) and os.fsdecode(location).endswith("/")


def is_stream(place: Place) -> bool:
    """Tell whether it is written as it stands, not replaced: a FIFO, a device like /dev/null, or an open descriptor."""
    with suppress(OSError):
        if isinstance(place, LocalFileSystem):
            mode = os.stat(place.root).st_mode
            is_descriptor = place.root.startswith(OWN_DESCRIPTORS) and not stat.S_ISDIR(mode)
            return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or is_descriptor
    return False


def is_folder(place: Place) -> bool:
    return bool((found := _stat(place)) and found.is_folder)


def is_file(place: Place) -> bool:
    """Tell whether something is there that can be read as one stream of bytes."""
    return bool((found := _stat(place)) and not found.is_folder)


def _stat(place: Place) -> Stat | None:
    return Stat(0) if isinstance(place, str) else place.stat(place.root)


def holds_stored_file(place: Place) -> bool:
    """Tell whether writing there would replace something."""
    return place != STANDARD_STREAM and is_file(place) and not is_stream(place)


def may_be_many(place: Place) -> bool:
    """Tell whether it is a folder or a glob."""
    return is_folder(place) or (glob.has_magic(name_of(place)) and not is_file(place))
