"""Making a write appear whole or not at all.

Zarr reads an absent chunk as the fill value, so a store with metadata and only some of its chunks looks valid. The
metadata therefore comes last, and goes first. What is overwritten stays until its successor is complete, since the
source may be reading from it.
"""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from shardpress.errors import ShardpressError, StorageError, storage_errors
from shardpress.formats.zarr.hierarchy import METADATA
from shardpress.formats.zarr.ownership import (
    DRAFT,
    FIRST_WRITE,
    are_leftovers,
    check_all_are_zarrs,
    check_is_zarr,
    is_first_write_mark,
    is_metadata,
)
from shardpress.formats.zarr.turns import sole_turn
from shardpress.native.texts import Texts
from shardpress.storage import batches
from shardpress.storage.access import Access, access_of
from shardpress.storage.folder import Folder
from shardpress.storage.local import LOCK, LocalFileSystem
from shardpress.storage.paths import FILE_SYSTEM_NAMES, opened_folder, sync_file_system, sync_folder, up_to_existing
from shardpress.storage.requests import all_at_once

NEW, OLD, UNFINISHED = "new", "old", "unfinished"
FEW_FOLDERS = 256  # more are synced in one call, with all of their file system


class Draft(NamedTuple):
    objects: Folder
    """Where the shards go."""
    commit: Callable[[Mapping[str, bytes], int], list[str]]
    """Takes the metadata and any other small objects, and the number of shards that were written. Returns warnings."""


def drafting(target: Folder, overwrite: bool) -> AbstractContextManager[Draft]:
    if isinstance(target.filesystem, LocalFileSystem):
        return _in_folder(target.path, overwrite)
    return _in_store(target, overwrite)


def _metadata_last(keys: Iterable[str]) -> list[str]:
    """Order the keys so that metadata follows the data, and a group's follows that of its members."""
    return sorted(keys, key=lambda key: (is_metadata(key), -key.count("/")))


@contextmanager
def _in_folder(folder: str, overwrite: bool) -> Iterator[Draft]:
    """Write a draft and rename it into place. It lies inside the folder, whose parent may not be ours to write."""
    *made, existing = up_to_existing(folder)
    with storage_errors("create", folder):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, DRAFT + secrets.token_hex(6))
    unfinished = os.path.join(draft, UNFINISHED)
    files = Folder(LocalFileSystem(os.path.join(draft, NEW), drafts=unfinished))

    def commit(documents: Mapping[str, bytes], shards: int) -> list[str]:
        with storage_errors("write", folder):
            for key, document in documents.items():
                files.write(key, document)
            _check_folder(folder, overwrite)  # again, since other programs do not take our lock
            count, restricted = seal(files.path, _access_to(folder))
            check_count(folder, count - len(documents), shards)
            os.mkdir(os.path.join(draft, OLD))
            for name in reversed(_metadata_last(_members(folder))):
                os.rename(os.path.join(folder, name), os.path.join(draft, OLD, name))
            for name in _metadata_last(os.listdir(files.path)):
                if name == METADATA:
                    sync_folder(folder)
                os.rename(os.path.join(files.path, name), os.path.join(folder, name))
            for path in (*made, existing):
                sync_folder(path)
            for path in _drafts(folder):  # with those of writers that were killed
                remove_draft(path)
        return [f"{folder!r} was kept as private as the store that it replaced"] if restricted else []

    try:
        with sole_turn(Folder(LocalFileSystem(folder))):
            try:
                with storage_errors("write", folder):
                    _check_folder(folder, overwrite)
                    os.mkdir(draft)
                    _access_to(folder).narrow(draft)
                    os.mkdir(files.path)
                    os.mkdir(unfinished)
                yield Draft(files, commit)
            finally:
                if not os.path.isdir(os.path.join(draft, OLD)):  # or else it holds the only copy of something
                    remove_draft(draft)
    except BaseException:
        with suppress(OSError):
            for path in made:
                os.rmdir(path)
        raise


def seal(draft: str, access: Access) -> tuple[int, bool]:
    """Make a tree of synced files durable, and no more open than `access`.

    Return how many files it has, and whether that took rights from anything in it.
    """
    tree, restricted = list(os.walk(draft)), 0
    if tree and access != Access():
        paths = [f"{path}/{name}" for path, folders, files in tree for name in folders + files]
        modes = batches.stat(Texts.of_paths(paths))[0]["mode"].tolist()
        doubtful = {mode for mode in set(modes) if access.limit(mode) != mode}  # the others suit any group
        restricted = sum(access.narrow(path) for path, mode in zip(paths, modes, strict=True) if mode in doubtful)
        access.narrow(draft)
    if len(tree) > FEW_FOLDERS:
        with opened_folder(draft) as descriptor:
            sync_file_system(descriptor)
    else:
        for path, _, _ in tree:
            sync_folder(path)
    return sum(len(files) for _, _, files in tree), bool(restricted)


def _check_folder(folder: str, overwrite: bool) -> None:
    names = _members(folder)
    was_cut_short = bool(_set_aside(folder))
    if was_cut_short or names:
        check_is_zarr(folder, names, was_cut_short, overwrite)
        start = len(os.path.join(folder, ""))
        keys = (path[start:] for path in _contents(folder) if not os.path.isdir(path))
        check_all_are_zarrs(folder, keys)


def _access_to(folder: str) -> Access:
    return access_of(path for place in (folder, *_set_aside(folder)) for path in _contents(place))


def _set_aside(folder: str) -> list[str]:
    """Return the folders into which overwrites that were cut short have moved the old store."""
    return [old for draft in _drafts(folder) if os.path.isdir(old := os.path.join(draft, OLD))]


def _contents(folder: str) -> Iterator[str]:
    """Yield the path of every member, and of all that is in it."""
    for name in _members(folder):
        yield (member := os.path.join(folder, name))
        if not os.path.islink(member):
            for path, folders, files in os.walk(member):
                yield from (os.path.join(path, name) for name in folders + files)


def _members(folder: str) -> list[str]:
    return [
        name for name in os.listdir(folder) if name not in (LOCK, *FILE_SYSTEM_NAMES) and not name.startswith(DRAFT)
    ]


def _drafts(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(DRAFT)]


def remove_draft(draft: str) -> None:
    """Delete a draft. It is renamed first, so that tasks which are still running can add nothing to it."""
    with suppress(OSError):
        os.rename(draft, doomed := f"{draft}-removed")
        draft = doomed
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _in_store(target: Folder, overwrite: bool) -> Iterator[Draft]:
    """Write without renaming. Shards go straight to their keys, unless there is something there to replace."""
    old, can_delete = target.files(), target.filesystem.can_delete
    if METADATA not in old and target.read(METADATA) is not None:
        raise StorageError(f"{target.shown()!r} holds Zarr data that the store does not list, so it is never replaced")
    if is_staged := bool(old) and not are_leftovers(old):
        was_cut_short = any(key.startswith(DRAFT) and not is_first_write_mark(key) for key in old)
        check_is_zarr(target.shown(), old, was_cut_short, overwrite)
        check_all_are_zarrs(target.shown(), old)
        if not can_delete:
            raise StorageError(f"{target.shown()!r} cannot be overwritten, since the store cannot delete")
    draft, must_keep = DRAFT + secrets.token_hex(6), False
    objects = target.under(f"{draft}/{NEW}") if is_staged else target
    marks = [f"{draft}/{FIRST_WRITE}"] if can_delete and not is_staged else []

    def commit(documents: Mapping[str, bytes], shards: int) -> list[str]:
        nonlocal must_keep
        keys = [key for key in objects.files() if key not in marks]
        check_count(target.shown(), len(keys), shards)
        must_keep = True
        if is_staged:
            for key in _metadata_last(documents):  # with them the draft opens, should we die before the end
                objects.write(key, documents[key])
            for key in filter(is_metadata, reversed(_metadata_last(old))):
                target.delete_all([key])
            target.delete_all(key for key in old if not is_metadata(key))
            all_at_once(partial(copy_object, objects, target), keys)
        for key in _metadata_last(documents):
            target.write(key, documents[key])
        objects.delete_all([*documents, *keys] if is_staged else marks)
        return []

    try:
        for key in marks:
            target.write(key, b"\n")
        target.delete_all([] if is_staged else old)
        yield Draft(objects, commit)
    except BaseException:
        if can_delete and not must_keep:
            with suppress(ShardpressError):
                # Tasks that are still running may add shards, so the mark stays.
                keys = objects.files()
                if is_staged or are_leftovers(keys):
                    objects.delete_all(key for key in keys if key not in marks)
        raise


def copy_object(draft: Folder, target: Folder, key: str) -> None:
    if (data := draft.read(key)) is None:
        raise StorageError(f"{draft.shown(key)!r} was deleted while the store was being written")
    target.write(key, data)


def check_count(shown: str, found: int, written: int) -> None:
    if found != written:
        raise StorageError(
            f"{written} shards were written, but {shown!r} has {found}; "
            "every worker must see the same store, and nothing else may write there"
        )
