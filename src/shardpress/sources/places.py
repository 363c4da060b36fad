"""Where a single file is: at an absolute path, behind a URL, or in a standard stream."""

import glob
import os
import stat
from contextlib import suppress

from shardpress.sources.remote_scan import name_on_the_web
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.filesystem import Remote
from shardpress.storage.remote.options import StorageOptions

STANDARD_STREAM = "-"
OWN_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")

Place = str | Remote


def place_of(location: PathLike, options: StorageOptions) -> Place:
    if location == STANDARD_STREAM:
        return STANDARD_STREAM
    return remote_at(str(location), options) if protocol_of(location) else local_path(location)


def name_of(place: Place) -> str:
    """Fit to be shown."""
    return place if isinstance(place, str) else place.shown


def last_name_of(place: Place) -> str:
    if isinstance(place, str) or place.has_folders:
        return os.path.basename(name_of(place))
    return name_on_the_web(place).replace("/", "_").replace("\0", "_")


def is_spelt_as_folder(location: PathLike) -> bool:
    return isinstance(location, str | bytes) and os.fsdecode(location).endswith("/")


def is_stream(place: Place) -> bool:
    """Whether it is written as it stands, not replaced: a FIFO, a device like /dev/null, or an open descriptor."""
    with suppress(OSError):
        if isinstance(place, str) and place != STANDARD_STREAM:
            mode = os.stat(place).st_mode
            return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or (place.startswith(OWN_DESCRIPTORS) and is_file(place))
    return False


def is_folder(place: Place) -> bool:
    if isinstance(place, str):
        return place != STANDARD_STREAM and os.path.isdir(place)
    return bool((found := place.stat(place.root)) and found.is_folder)


def is_file(place: Place) -> bool:
    """Whether something is there that can be read as one stream of bytes."""
    if isinstance(place, str):
        return place == STANDARD_STREAM or (os.path.exists(place) and not os.path.isdir(place))
    return bool((found := place.stat(place.root)) and not found.is_folder)


def holds_stored_file(place: Place) -> bool:
    """Whether writing there would replace something."""
    return place != STANDARD_STREAM and is_file(place) and not is_stream(place)


def may_be_many(place: Place) -> bool:
    """Whether it is a folder or a glob."""
    return is_folder(place) or (glob.has_magic(name_of(place)) and not is_file(place))
