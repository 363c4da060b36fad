"""Telling jobs on single files from jobs on datasets, and describing the former."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from shardpress.coordinator.options import checked_flag
from shardpress.coordinator.selection import Paths, list_sources
from shardpress.dataset import layout
from shardpress.engine.recipe import FILTERED_SUFFIX
from shardpress.errors import StorageError, UsageError
from shardpress.paths import PathLike
from shardpress.remote.filesystem import Remote
from shardpress.remote.options import StorageOptions
from shardpress.service.placement import FileWork
from shardpress.single_file.formats import codec_by_suffix, file_recipe, name_of_content
from shardpress.single_file.places import (
    STANDARD_STREAM,
    Place,
    is_file,
    is_folder,
    is_spelt_as_folder,
    is_stream,
    last_name_of,
    may_be_many,
    name_of,
    place_of,
)

FORMATS = ("dataset", "file", "auto")

logger = logging.getLogger("shardpress")

Given = Mapping[str, object]
"""The options that only a dataset can use, by their flags. Those that are true were given."""


def writes_file(
    format: str | None, sources: list[PathLike], dest: PathLike, options: StorageOptions, given: Given
) -> bool:
    """The guess is a file only if nothing asks for a dataset, since any name is fit for one."""
    if format not in (None, *FORMATS):
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format in ("dataset", "file"):
        return format == "file"
    place = place_of(dest, options)
    if is_stream(place) or (place == STANDARD_STREAM and format == "auto"):
        return True
    if (
        not (place == STANDARD_STREAM or codec_by_suffix(name_of(place)))
        or is_spelt_as_folder(dest)
        or is_folder(place)
    ):
        return False
    if len(sources) != 1 or may_be_many(place_of(sources[0], options)):
        reason = "a single file holds only one file"
    elif name := _first_given(given):
        reason = f"only a dataset takes {name}"
    elif format == "auto":
        return True
    else:
        reason = 'a single file needs format="file"'
    logger.warning("%r will be a dataset, which is a folder: %s", name_of(place), reason)
    return False


def file_at(location: PathLike, options: StorageOptions) -> Place | None:
    """None where a dataset is, or nothing. Only a URL with a known suffix is worth a request."""
    place = place_of(location, options)
    if not isinstance(place, str):
        if is_spelt_as_folder(location) or not codec_by_suffix(place.shown):
            return None
        if not place.has_folders and _has_root(place):  # a web server may answer for a folder with a page
            return None
    return place if is_file(place) else None


def _has_root(remote: Remote) -> bool:
    """Some servers answer for any path below a file with that file."""
    try:
        return remote.read(remote.below_root(layout.ROOT), 0, 1) == b"{"
    except StorageError:  # a signed URL is good for one path only
        return False


def compress_work(
    sources: list[PathLike],
    dest: PathLike,
    options: StorageOptions,
    given: Given,
    encoding: Mapping[str, Any],
    overwrite: bool,
) -> FileWork:
    from shardpress.single_file.writing import compress_file

    _refuse(given)
    source, place = _only_place(sources, options), place_of(dest, options)
    recipe = file_recipe(name_of(place), **encoding)
    run = partial(compress_file, source, place, recipe, checked_flag(overwrite, "overwrite"))
    return FileWork("compress", name_of(place), run)


def decompress_work(file: Place, out: PathLike, options: StorageOptions, given: Given, overwrite: bool) -> FileWork:
    from shardpress.single_file.reading import decompress_file

    _refuse(given)
    if last_name_of(file).endswith(FILTERED_SUFFIX):
        raise UsageError(f"{name_of(file)!r} is a shard whose filters only its dataset knows; decompress the dataset")
    place = place_of(out, options)
    if isinstance(place, str) and (is_spelt_as_folder(out) or is_folder(place)):
        if not (name := name_of_content(last_name_of(file))):
            raise UsageError(f"{place!r} is a folder, and no suffix says what to call the file in it; give its path")
        place = os.path.join(place, name)
    run = partial(decompress_file, file, place, checked_flag(overwrite, "overwrite"))
    return FileWork("decompress", name_of(file), run)


def verify_work(file: Place, against: Paths | None, options: StorageOptions, given: Given) -> FileWork:
    from shardpress.single_file.reading import verify_file

    _refuse(given)
    source = None if against is None else _only_place(list_sources(against), options)
    if file == source == STANDARD_STREAM:
        raise UsageError("standard input cannot be both the file and its source")
    return FileWork("verify", name_of(file), partial(verify_file, file, source))


def _refuse(given: Given) -> None:
    if name := _first_given(given):
        raise UsageError(f"only a dataset takes {name}, not a single file")


def _first_given(given: Given) -> str | None:
    return next((name for name, value in given.items() if value), None)


def _only_place(sources: list[PathLike], options: StorageOptions) -> Place:
    if len(sources) != 1:
        raise UsageError(f"a single file holds one source, not {len(sources)}; tar can pipe several to -")
    return place_of(sources[0], options)
