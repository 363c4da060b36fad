"""Where a single file is: at an absolute path, behind a URL, or in a standard stream."""

import glob
import os

from shardpress.paths import PathLike, local_path, protocol_of
from shardpress.remote import remote_at
from shardpress.remote.filesystem import Remote
from shardpress.remote.options import StorageOptions

STANDARD_STREAM = "-"

Place = str | Remote


def place_of(location: PathLike, options: StorageOptions) -> Place:
    if location == STANDARD_STREAM:
        return STANDARD_STREAM
    return remote_at(str(location), options) if protocol_of(location) else local_path(location)


def name_of(place: Place) -> str:
    """Fit to be shown."""
    return place if isinstance(place, str) else place.shown


def is_folder(place: Place) -> bool:
    if isinstance(place, str):
        return place != STANDARD_STREAM and os.path.isdir(place)
    return bool((stat := place.stat(place.root)) and stat.is_folder)


def is_file(place: Place) -> bool:
    """Whether something is there that can be read as one stream of bytes."""
    if isinstance(place, str):
        return place == STANDARD_STREAM or (os.path.exists(place) and not os.path.isdir(place))
    return bool((stat := place.stat(place.root)) and not stat.is_folder)


def holds_stored_file(place: Place) -> bool:
    """Whether writing there would replace something."""
    return place != STANDARD_STREAM and os.path.isfile(place) if isinstance(place, str) else is_file(place)


def may_be_many(place: Place) -> bool:
    """Whether it is a folder or a glob."""
    return is_folder(place) or (glob.has_magic(name_of(place)) and not is_file(place))
