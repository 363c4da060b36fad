"""Finding the files behind a URL. They are named as local ones would be."""

import fnmatch
import glob
import secrets
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from shardpress.coordinator.patterns import Exclusions
from shardpress.coordinator.sources import RemoteFile, Source
from shardpress.dataset.entries import DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE, FILE, FOLDER
from shardpress.dataset.names import is_safe_name, parents_of
from shardpress.errors import StorageError, UsageError
from shardpress.remote.filesystem import Remote, Stat
from shardpress.retry import warn


def walk_remote(remote: Remote, exclude: Exclusions, inspect: Callable[[str], None]) -> Iterator[Source]:
    base, starts = _starts(remote)
    found: dict[str, Stat] = {}
    for path, stat in starts:
        inspect(remote.show(path))
        # In an object store a name can be a file and a folder at once. A glob matches it as both.
        may_have_children = stat.is_folder or (path == remote.root and remote.has_folders)
        below = remote.find(path) if may_have_children else {}
        found |= below if below and stat.is_folder else below | {path + "/" * stat.is_folder: stat}
    folders = {parent for path in found for parent in parents_of(path)}
    for path, stat in found.items():
        name = path.removeprefix(base).strip("/") if remote.has_folders else name_on_the_web(remote)
        name = name.removeprefix("./")  # as in an archive that `tar c .` made
        is_marker = path in folders and not stat.size  # some tools mark a folder with an empty file
        if not (is_marker or exclude.covers_with_folders(name, remote.show(path))):
            yield describe_remote(remote, name, path, _linked_file(remote, path) if stat.is_special else stat)


def _linked_file(remote: Remote, path: str) -> Stat:
    """fsspec cannot read a link itself, so it is stored as the file that it leads to."""
    stat = remote.stat(path)
    if not stat or stat.is_folder or stat.is_special:
        raise StorageError(f"cannot read {remote.show(path)!r}: it is no file or folder, nor a link to a file")
    return stat


def _starts(remote: Remote) -> tuple[str, list[tuple[str, Stat]]]:
    """The folder that names are counted from, and what the URL names or matches."""
    root = remote.root
    if stat := remote.stat(root):
        return root.rpartition("/")[0], [(root, stat)]
    is_glob = remote.has_folders and glob.has_magic(root)
    base, *parts = root.split("/")
    while is_glob and len(parts) > 1 and (not glob.has_magic(parts[0]) or remote.stat(f"{base}/{parts[0]}")):
        base = f"{base}/{parts.pop(0)}"
    if not (matches := list(_match(remote, base, parts)) if is_glob and parts else []):
        raise StorageError(f"cannot read {remote.shown!r}: no file has that name{' or matches it' * is_glob}")
    return base, matches


def _match(remote: Remote, folder: str, parts: list[str]) -> Iterator[tuple[str, Stat]]:
    """fsspec's own would take the folder's name for a pattern too."""
    part, *rest = parts
    is_deep = part == "**" and rest
    if is_deep:
        yield from _match(remote, folder, rest)
    for path, stat in remote.children(folder):
        if fnmatch.fnmatchcase(path.rpartition("/")[2], part):
            if not rest:
                yield path, stat
            elif stat.is_folder:
                yield from _match(remote, path, parts if is_deep else rest)


def name_on_the_web(remote: Remote) -> str:
    return unquote(remote.shown.rpartition("/")[2], errors="surrogateescape")


def describe_remote(remote: Remote, name: str, path: str, stat: Stat) -> Source:
    shown = remote.show(path)
    if not is_safe_name(name) or (path.endswith("/") and not stat.is_folder):
        raise UsageError(f"{shown!r} cannot be stored under the name {name!r}")
    if stat.is_folder:
        return Source(name, shown, FOLDER, 0, DEFAULT_FOLDER_MODE, stat.mtime_ns)
    # Without a version nothing shows that a later run reads the same bytes, so none may look the same.
    stand_in = 0 if stat.version else secrets.randbits(63)
    if stat.size and not stat.version:
        warn(f"{shown!r} has no ETag or time, so a change while it is read may go unnoticed")
    file = RemoteFile(remote, path, stat.version, stat.is_seekable)
    return Source(name, shown, FILE, stat.size, DEFAULT_FILE_MODE, stat.mtime_ns, ctime_ns=stand_in, remote=file)
