"""Finding the files behind a URL. They are named as local ones would be."""

import glob
import itertools
import secrets
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from shardpress.coordinator.patterns import Exclusions
from shardpress.coordinator.sources import DEFAULT_FILE_MODE, RemoteFile, Source
from shardpress.dataset.entries import FILE, FOLDER, is_safe_name
from shardpress.errors import StorageError, UsageError
from shardpress.remote.filesystem import Remote, Stat

FOLDER_MODE = 0o755


def walk_remote(remote: Remote, exclude: Exclusions, inspect: Callable[[str], None]) -> Iterator[Source]:
    for name, path, stat in _starts(remote):
        inspect(remote.show(path))
        below = remote.find(path) if stat.is_folder else {}
        found = [(name + child.removeprefix(path).rstrip("/"), child, stat) for child, stat in below.items()]
        for child_name, child, child_stat in found or [(name, path, stat)]:
            if not exclude.covers_with_folders(child_name, remote.show(child)):
                yield _describe(remote, child_name, child, child_stat)


def _starts(remote: Remote) -> list[tuple[str, str, Stat]]:
    root = remote.root
    if stat := remote.stat(root):
        name = remote.shown.rpartition("/")[2]
        return [(name if remote.has_folders else unquote(name, errors="surrogateescape"), root, stat)]
    is_glob = remote.has_folders and glob.has_magic(root)
    if not (matches := remote.match(root) if is_glob else {}):
        raise StorageError(f"cannot read {remote.shown!r}: no file has that name{' or matches it' * is_glob}")
    base = "/".join(itertools.takewhile(lambda part: not glob.has_magic(part), root.split("/")))
    starts = [(path.removeprefix(base).strip("/"), path.rstrip("/"), stat) for path, stat in matches.items()]
    return [start for start in starts if start[0]]


def _describe(remote: Remote, name: str, path: str, stat: Stat) -> Source:
    shown = remote.show(path)
    if not is_safe_name(name) or (path.endswith("/") and not stat.is_folder):
        raise UsageError(f"{shown!r} cannot be stored under the name {name!r}")
    if stat.is_folder:
        return Source(name, shown, FOLDER, 0, FOLDER_MODE, stat.mtime_ns, 0, None)
    # Without a version nothing shows that a later run reads the same bytes, so none may look the same.
    stand_in = 0 if stat.version else secrets.randbits(63)
    file = RemoteFile(remote, path, stat.version, stat.is_seekable)
    return Source(name, shown, FILE, stat.size, DEFAULT_FILE_MODE, stat.mtime_ns, stand_in, None, file)
