"""Telling jobs on single files from jobs on datasets."""

import logging
from collections.abc import Mapping

from shardpress.errors import StorageError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.single_file.formats import codec_by_suffix
from shardpress.sources.places import (
    STANDARD_STREAM,
    Place,
    is_file,
    is_folder,
    is_spelt_as_folder,
    is_stream,
    may_be_many,
    name_of,
    place_of,
)
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions

FORMATS = ("dataset", "file", "auto")
FOREIGN_SUFFIXES = (".xz", ".bz2", ".zip", ".7z", ".tar", ".tgz", ".br")

logger = logging.getLogger("shardpress")

Given = Mapping[str, object]
"""The options that only a dataset can use, by their flags. Those that are true were given."""


def writes_file(
    format: str | None, sources: list[PathLike], dest: PathLike, options: StorageOptions, given: Given
) -> bool:
    """Decide whether the output is a single file. It guesses so only if nothing asks for a dataset."""
    if format not in (None, *FORMATS):
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format in ("dataset", "file"):
        return format == "file"
    place = place_of(dest, options)
    if is_stream(place) or (place == STANDARD_STREAM and format == "auto"):
        return True
    is_foreign = name_of(place).lower().endswith(FOREIGN_SUFFIXES)
    looks_like_file = place == STANDARD_STREAM or codec_by_suffix(name_of(place)) or is_foreign
    if not looks_like_file or is_spelt_as_folder(dest) or is_folder(place):
        return False
    if is_foreign:
        reason = "shardpress writes no files of that format"
    elif len(sources) != 1 or may_be_many(place_of(sources[0], options)):
        reason = "a single file holds only one file"
    elif name := first_given(given):
        reason = f"only a dataset takes {name}"
    elif format == "auto":
        return True
    else:
        reason = 'a single file needs format="file"'
    logger.warning("%r will be a dataset, which is a folder: %s", name_of(place), reason)
    return False


def file_at(location: PathLike, options: StorageOptions) -> Place | None:
    """Return the single file at a location, if there is one. Only a URL with a known suffix is worth a request."""
    place = place_of(location, options)
    if not isinstance(place, str | LocalFileSystem):
        if is_spelt_as_folder(location) or not codec_by_suffix(place.shown):
            return None
        if not place.has_folders and has_root(place):  # a web server may answer for a folder with a page
            return None
    return place if is_file(place) else None


def has_root(remote: FileSystem) -> bool:
    """Tell whether a dataset's root lies below a URL. It is read, since some servers answer for any path."""
    try:
        return remote.read(remote.below_root(layout.ROOT), 0, 1) == b"{"
    except StorageError:  # a signed URL is good for one path only
        return False


def first_given(given: Given) -> str | None:
    return next((name for name, value in given.items() if value), None)
