"""Finding the files behind a URL. They are named as local ones would be."""

import fnmatch
import glob
import secrets
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from shardpress.errors import StorageError, UsageError
from shardpress.formats.dataset.entries import DEFAULT_FILE_MODE, DEFAULT_FOLDER_MODE, FILE, FOLDER, SYMLINK
from shardpress.formats.dataset.names import is_path_text, is_safe_name
from shardpress.retry import warn
from shardpress.sources.files import RemoteFile, Source
from shardpress.sources.patterns import Exclusions
from shardpress.storage.access import Access
from shardpress.storage.filesystem import FileSystem, Stat
from shardpress.storage.paths import parents_of
from shardpress.storage.remote.filesystem import Remote

SYMLINK_MODE = 0o777


def walk_remote(
    remote: Remote, exclude: Exclusions, inspect: Callable[[str], None], count: Callable[[Access], None]
) -> Iterator[Source]:
    """Yield a URL's sources. `count` gets the access of each, and of each folder on the way, as in a local walk."""
    base, starts = _starts(remote)
    count(remote.outer_access())
    found: dict[str, Stat] = {}
    for path, stat in starts:
        inspect(remote.show(path))
        # In an object store a name can be a file and a folder at once. A glob matches it as both.
        may_have_children = stat.is_folder or (path == remote.root and remote.has_folders)
        below = remote.find(path) if may_have_children else {}
        is_implied = below and stat.is_folder and stat.mode is None
        found |= below if is_implied else below | {path + "/" * stat.is_folder: stat}
    folders = {parent for path in found for parent in parents_of(path)}
    listed, passed, matches = set[str](), set[str](), {path for path, _ in starts} - {remote.root}
    for path, stat in found.items():
        name = path.removeprefix(base).removeprefix("/").rstrip("/") if remote.has_folders else name_on_the_web(remote)
        name = name.removeprefix("./")  # as in an archive that `tar c .` made
        # Some tools mark a folder with an empty file. One that has no mode is implied by what it holds.
        is_marker = path in folders and not (stat.size or stat.is_special or stat.target) and stat.mode is None
        if is_marker or exclude.covers_with_folders(name, remote.show(path)):
            continue
        file = _linked_file(remote, path) if stat.is_special else stat
        count(remote.access_of(path, file))
        if file.mode is not None and (stat.is_special or path == remote.root):
            passed |= set(parents_of(remote.real_path(path))) - set(parents_of(path))
        if file.mode is not None and path.rstrip("/") in matches:
            listed |= set(parents_of(path)) - set(parents_of(base))
        if not (file.is_folder and name in ("", ".")):
            yield describe_remote(remote, name, path, file)
    for folder in sorted((listed | passed) - {""}):
        count(remote.access_of(folder, remote.stat(folder), is_listed=folder in listed))


def _linked_file(remote: Remote, path: str) -> Stat:
    """Describe the file that a link leads to. If there is none, only an archive can give the link itself."""
    stat = remote.stat(path)
    if not stat or stat.is_folder or stat.is_special:
        raise StorageError(f"cannot read {remote.show(path)!r}: it is no file or folder, nor a link to a file")
    return stat


def _starts(remote: Remote) -> tuple[str, list[tuple[str, Stat]]]:
    """Return the folder that names are counted from, and what the URL names or matches."""
    root = remote.root
    if stat := remote.stat(root):
        return root.rpartition("/")[0], [(root, stat)]
    is_glob = remote.has_folders and glob.has_magic(root)
    base, *parts = root.split("/")
    if is_glob and glob.has_magic(base) and not remote.stat(base):  # at the top of an archive
        base, parts = "", [base, *parts]
    while is_glob and len(parts) > 1 and (not glob.has_magic(parts[0]) or remote.stat(f"{base}/{parts[0]}")):
        base = f"{base}/{parts.pop(0)}"
    if not (matches := list(_match(remote, base, parts)) if is_glob and parts else []):
        raise StorageError(f"cannot read {remote.shown!r}: no file has that name{' or matches it' * is_glob}")
    return base, matches


def _match(remote: Remote, folder: str, parts: list[str]) -> Iterator[tuple[str, Stat]]:
    """Match a glob below a folder. fsspec's own glob would take the folder's name for a pattern too."""
    part, *rest = parts
    is_deep = part == "**" and rest
    if is_deep:
        yield from _match(remote, folder, rest)
    # No pattern says clearly whether it means `a//b`. One that may be meant is matched, so that its name is refused.
    for path, stat in remote.unlisted_below(folder).items():
        if fnmatch.filter(path.removeprefix(folder).split("/"), parts[-1]):
            yield path, stat
    for path, stat in remote.children(folder):
        if fnmatch.fnmatchcase(path.rpartition("/")[2], part):
            if not rest:
                yield path, stat
            elif stat.is_folder:
                yield from _match(remote, path, parts if is_deep else rest)


def name_on_the_web(remote: FileSystem) -> str:
    return unquote(remote.shown.rpartition("/")[2], errors="surrogateescape")


def describe_remote(remote: Remote, name: str, path: str, stat: Stat) -> Source:
    shown = remote.show(path)
    if not is_safe_name(name) or (path.endswith("/") and not stat.is_folder):
        raise UsageError(f"{shown!r} cannot be stored under the name {name!r}")
    if stat.target is not None:
        if not is_path_text(stat.target):
            raise UsageError(f"{shown!r} cannot be stored: it is a link whose target is no path")
        return Source(name, SYMLINK, 0, SYMLINK_MODE, stat.mtime_ns, stat.target, path=shown)
    has_mode = stat.mode is not None
    mode = stat.mode if stat.mode is not None else DEFAULT_FOLDER_MODE if stat.is_folder else DEFAULT_FILE_MODE
    if stat.is_folder:
        return Source(name, FOLDER, 0, mode, stat.mtime_ns, has_mode=has_mode, path=shown)
    # Without a version nothing shows that a later run reads the same bytes, so none may look the same.
    nonce = 0 if stat.version else secrets.randbits(63)
    if stat.size and not stat.version:
        warn(f"{shown!r} has no ETag or time, so a change while it is read may go unnoticed")
    file = RemoteFile(remote, path, stat.version, stat.is_seekable)
    return Source(
        name, FILE, stat.size, mode, stat.mtime_ns, has_mode=has_mode, path=shown, stamp=(nonce, 0), remote=file
    )
