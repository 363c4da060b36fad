"""What a write may delete: Zarr's own objects if the caller says so, and what an unfinished write of ours has left."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from shardpress.errors import StorageError
from shardpress.formats.zarr.hierarchy import METADATA, V2_METADATA
from shardpress.formats.zarr.whole_arrays import WHOLE
from shardpress.storage.local import LOCK

DRAFT = ".shardpress-draft-"
FIRST_WRITE = "first-write"  # in a draft: the place was empty, so the shards in it are this write's
ALL_METADATA = (METADATA, *V2_METADATA)
DOCUMENTS = (*ALL_METADATA, ".zattrs")
LITTER = (".DS_Store", "Thumbs.db")  # which file managers leave

_FIRST_WRITE_KEY = re.compile(rf"{re.escape(DRAFT)}\w+/{FIRST_WRITE}")
_OUR_KEY = re.compile(rf"([^/]+/)?(c(/\d+)*|{re.escape(WHOLE)})")
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*|.*\.[0-9a-f]{32}\.partial")  # or what stock zarr was killed in writing


def is_metadata(key: str) -> bool:
    return posixpath.basename(key) in ALL_METADATA


def is_first_write_mark(key: str) -> bool:
    return bool(_FIRST_WRITE_KEY.fullmatch(key))


def are_leftovers(keys: Sequence[str]) -> bool:
    """Tell whether the keys are all from an unfinished write to an empty place."""
    return any(map(is_first_write_mark, keys)) and all(
        is_first_write_mark(key) or _OUR_KEY.fullmatch(key) for key in keys
    )


def check_is_zarr(shown: str, keys: Sequence[str], was_cut_short: bool, overwrite: bool) -> None:
    """Refuse unless there is an array or group to overwrite. An overwrite that was cut short left no metadata."""
    if not was_cut_short and not any(key in ALL_METADATA for key in keys):
        raise StorageError(f"{shown!r} is neither empty nor a Zarr array or group, so it is never replaced")
    if not overwrite:
        raise StorageError(f"{shown!r} already holds Zarr data; give overwrite=True to replace it")


def check_all_are_zarrs(shown: str, keys: Iterable[str]) -> None:
    if foreign := next((key for key in keys if not _is_zarrs(key)), None):
        raise StorageError(
            f"{shown!r} holds {foreign!r}, which is not Zarr's and is never replaced; move it away first"
        )


def _is_zarrs(key: str) -> bool:
    name = posixpath.basename(key)
    is_ours = name == WHOLE or name.startswith(LOCK) or DRAFT in key
    return is_ours or name in (*DOCUMENTS, *LITTER) or bool(_CHUNK_NAME.fullmatch(name))
