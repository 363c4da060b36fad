"""Making a write appear whole or not at all.

Zarr reads an absent chunk as the fill value, so a store with metadata and only some of its chunks looks sound. The
metadata therefore comes last, and goes first. What is overwritten stays until its successor is complete, since the
source may be reading from it.
"""

import os
import posixpath
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from shardpress.coordinator.destination import FILE_SYSTEM_NAMES
from shardpress.dataset.layout import LOCK
from shardpress.dataset.storage.local import LocalStorage
from shardpress.errors import ShardpressError, StorageError, storage_errors
from shardpress.integrations.zarr.hierarchy import METADATA, V2_METADATA
from shardpress.integrations.zarr.objects import Files, Objects
from shardpress.integrations.zarr.store_values import StoreValues
from shardpress.integrations.zarr.whole_arrays import WHOLE
from shardpress.paths import sync_folder, up_to_existing

DRAFT = ".shardpress-draft-"
NEW, OLD, UNFINISHED = "new", "old", "unfinished"
ALL_METADATA = (METADATA, *V2_METADATA)

_MARK = re.compile(rf"{re.escape(DRAFT)}\w+/{UNFINISHED}")
_SHARD = re.compile(rf"([^/]+/)?(c(/\d+)*|{re.escape(WHOLE)})")


class Draft(NamedTuple):
    objects: Objects
    """Where the shards go."""
    commit: Callable[[Mapping[str, bytes], int], None]
    """Given the metadata and any other small objects, and the number of shards that were written."""


def drafting(target: Objects, overwrite: bool) -> AbstractContextManager[Draft]:
    if isinstance(target, StoreValues):
        return _in_store(target, overwrite)
    return _in_folder(target.shown(), overwrite)


def _check_may_replace(shown: str, is_zarr: bool, overwrite: bool) -> None:
    if not is_zarr:
        raise StorageError(f"{shown!r} is neither empty nor a Zarr array or group, so it is never replaced")
    if not overwrite:
        raise StorageError(f"{shown!r} already holds Zarr data; give overwrite=True to replace it")


def _metadata_last(keys: Iterable[str]) -> list[str]:
    """And a group's after that of its members."""
    return sorted(keys, key=lambda key: (_is_metadata(key), -key.count("/")))


def _is_metadata(key: str) -> bool:
    return posixpath.basename(key) in ALL_METADATA


@contextmanager
def _in_folder(folder: str, overwrite: bool) -> Iterator[Draft]:
    """The draft is inside the folder, which may be a mount point, or in one that we cannot write."""
    *made, existing = up_to_existing(folder)
    with storage_errors("create", folder):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, DRAFT + secrets.token_hex(6))
    try:
        with LocalStorage(folder).locked():
            with storage_errors("write", folder):
                names = _members(folder)
                was_cut_short = any(os.path.isdir(os.path.join(path, OLD)) for path in _drafts(folder))
                if names or was_cut_short:
                    _check_may_replace(folder, was_cut_short or any(map(_is_metadata, names)), overwrite)
                for name in (NEW, UNFINISHED):
                    os.makedirs(os.path.join(draft, name))
            files = Files(os.path.join(draft, NEW), unfinished=os.path.join(draft, UNFINISHED))
            try:
                yield Draft(files, partial(_commit_files, folder, draft, files, [*made, existing]))
            finally:
                if not os.path.isdir(os.path.join(draft, OLD)):  # or else it holds the only copy of something
                    _remove(draft)
    except BaseException:
        with suppress(OSError):
            for path in made:
                os.rmdir(path)
        raise


def _commit_files(
    folder: str, draft: str, files: Files, to_sync: list[str], documents: Mapping[str, bytes], shards: int
) -> None:
    with storage_errors("write", folder):
        _check_count(folder, sum(len(names) for _, _, names in os.walk(files.root)), shards)
        for key, document in documents.items():
            files.write(key, document)
        for path, _, _ in os.walk(files.root):
            sync_folder(path)
        os.mkdir(os.path.join(draft, OLD))
        for name in reversed(_metadata_last(_members(folder))):
            os.rename(os.path.join(folder, name), os.path.join(draft, OLD, name))
        for name in _metadata_last(os.listdir(files.root)):
            if name == METADATA:
                sync_folder(folder)
            os.rename(os.path.join(files.root, name), os.path.join(folder, name))
        for path in to_sync:
            sync_folder(path)
        for path in _drafts(folder):  # with those of writers that were killed
            _remove(path)


def _members(folder: str) -> list[str]:
    return [
        name for name in os.listdir(folder) if name not in (LOCK, *FILE_SYSTEM_NAMES) and not name.startswith(DRAFT)
    ]


def _drafts(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(DRAFT)]


def _remove(draft: str) -> None:
    """It is renamed first, so that tasks which are still running can add nothing to it."""
    with suppress(OSError):
        os.rename(draft, doomed := f"{draft}-removed")
        draft = doomed
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _in_store(target: StoreValues, overwrite: bool) -> Iterator[Draft]:
    """Stores cannot rename. So shards go straight to their keys, unless there is something there that can be read."""
    old, can_delete = target.list_keys(), target.store.supports_deletes
    if old and not _are_leftovers(old):
        is_zarr = any(key in ALL_METADATA for key in old) or _was_cut_short(old)
        _check_may_replace(target.shown(), is_zarr, overwrite)
        if not can_delete:
            raise StorageError(f"{target.shown()!r} cannot be overwritten, since the store cannot delete")
    draft = DRAFT + secrets.token_hex(6)
    marks = [f"{draft}/{UNFINISHED}"] if can_delete else []  # by it the next writer knows what a killed one left
    for key in marks:
        target.write(key, b"\n")
    is_staged, must_keep = any(map(_is_metadata, old)), False
    objects = target.under(f"{draft}/{NEW}") if is_staged else target

    def commit(documents: Mapping[str, bytes], shards: int) -> None:
        nonlocal must_keep
        keys = [key for key in objects.list_keys() if key not in marks]
        _check_count(target.shown(), len(keys), shards)
        must_keep = True
        if is_staged:
            for key in filter(_is_metadata, reversed(_metadata_last(old))):
                target.delete([key])
            target.delete(key for key in old if not _is_metadata(key))
            target.copy_from(objects, keys)
        for key in _metadata_last(documents):
            target.write(key, documents[key])
        objects.delete(keys if is_staged else [])
        target.delete(marks)

    try:
        target.delete([] if is_staged else old)
        yield Draft(objects, commit)
    except BaseException:
        if can_delete and not must_keep:
            with suppress(ShardpressError):
                # Tasks that are still running may add shards, so the mark stays.
                objects.delete(key for key in objects.list_keys() if key not in marks)
        raise


def _are_leftovers(keys: list[str]) -> bool:
    """Of a write to an empty place, which failed."""
    return any(map(_MARK.fullmatch, keys)) and all(_MARK.fullmatch(key) or _SHARD.fullmatch(key) for key in keys)


def _was_cut_short(keys: list[str]) -> bool:
    """An overwrite, which had removed the old metadata."""
    drafted = [key for key in keys if key.startswith(DRAFT)]
    are_zarrs = all(key.startswith(DRAFT) or _SHARD.fullmatch(key) or _is_metadata(key) for key in keys)
    return are_zarrs and not all(map(_MARK.fullmatch, drafted))


def _check_count(shown: str, found: int, written: int) -> None:
    if found != written:
        raise StorageError(
            f"{written} shards were written, but {shown!r} has {found}; "
            "every worker must see the same store, and nothing else may write there"
        )
