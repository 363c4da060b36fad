"""A snapshot's sorted names as a tree of folders. A question reads only the pages that hold its answer."""

import errno
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from stat import S_IFDIR, S_IFLNK, S_IFREG
from typing import Any, NamedTuple

from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import (
    ARRAY,
    DEFAULT_FOLDER_MODE,
    FILE,
    FOLDER,
    KINDS,
    SYMLINK,
    TREE,
    Entry,
)
from shardpress.formats.dataset.entry_table import NANOSECONDS
from shardpress.formats.dataset.links import follow
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.reader import DatasetReader
from shardpress.storage.paths import joined

Info = dict[str, Any]
"""fsspec's description of a path."""

DIRECTORY = "directory"
TYPES = {FILE: ("file", S_IFREG), ARRAY: ("file", S_IFREG), FOLDER: (DIRECTORY, S_IFDIR), SYMLINK: ("link", S_IFLNK)}
LISTED_COLUMNS = ["kind", "size", "mode", "seconds", "nanoseconds"]
AFTER_SLASH = chr(ord("/") + 1)


class Listing(NamedTuple):
    """A dataset's entries as a tree of paths. A path has no empty or `.` part, and that of the top is empty."""

    reader: DatasetReader

    def entry(self, path: str) -> Entry:
        """Return the file, array or folder that a path leads to. A folder that is only implied gets an entry too."""
        if (entry := self.reader.find(path)) and entry.kind not in (SYMLINK, TREE):
            return entry
        try:
            name, links = follow(self.reader, path)
        except UsageError as error:
            raise FileNotFoundError(errno.ENOENT, str(error), path) from None
        if name is not None:
            if (entry := self.reader.find(name)) and entry.kind != TREE:
                return entry
            if not name or self.reader.look_up(partial(Manifest.page_from, name=f"{name}/", prefix=f"{name}/")):
                return self._implied_folder(name)
        problem = f"{links[0].name!r} is a symlink to {links[0].target!r}, and there is no" if links else "No"
        raise FileNotFoundError(errno.ENOENT, f"{problem} such file or directory in {self.reader.location!r}", path)

    def file(self, path: str) -> Entry:
        """Return the entry with the bytes that a path leads to."""
        if (entry := self.entry(path)).kind == FOLDER:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return entry

    def link(self, path: str) -> Entry | None:
        """Return the symlink that is the last part of a path, if there is one."""
        parent, _, last = path.rpartition("/")
        with suppress(FileNotFoundError):
            entry = self.reader.find(path) or self.reader.find(joined(self.entry(parent).name, last))
            return entry if entry and entry.kind == SYMLINK else None
        return None

    def info(self, path: str) -> Info:
        entry = self.entry(path)
        link = self.link(path) if entry.name != path else None
        return _info_of(path, entry) | ({"islink": True, "destination": link.target} if link else {})

    def children(self, folder: str, prefix: str = "") -> list[Info]:
        """Describe what a folder holds under names that start with `prefix`. It skips what lies deeper."""
        real = self.entry(folder).name
        inside, shown = f"{real}/" if real else "", f"{folder}/" if folder else ""
        found: dict[str, Info] = {}
        cursor = inside + prefix
        while run := self.reader.look_up(partial(Manifest.page_from, name=cursor, prefix=inside + prefix)):
            (names, table), rows = run
            row, columns = rows.start, table.rows[LISTED_COLUMNS][rows.start : rows.stop].tolist()
            while row < rows.stop:
                own, slash, _ = names[row][len(inside) :].partition("/")
                if slash:
                    if own not in found:
                        found[own] = _info_of(shown + own, self._implied_folder(inside + own))
                    cursor = inside + own + AFTER_SLASH
                    row = bisect_left(names, cursor, row)
                    continue
                number, size, mode, seconds, nanoseconds = columns[row - rows.start]
                if (kind := KINDS[number]) == SYMLINK:
                    found[own] = self._link_info(shown + own, table.entry(row))
                elif kind != TREE:
                    found[own] = _info(shown + own, kind, size, mode, seconds * NANOSECONDS + nanoseconds)
                cursor, row = f"{names[row]}\0", row + 1
        return [found[own] for own in sorted(found)]

    def below(self, folder: str, maxdepth: int | None, prefixes: Sequence[str] = ()) -> Iterator[Info]:
        """Describe all that lies below a folder, in no order.

        At the first depths, names must start with `prefixes`, which are those of a glob's parts. As in a shell, only
        those parts lead into linked folders, so a circle of links ends.
        """
        waiting = [(folder, 1)]
        while waiting:
            folder, depth = waiting.pop()
            for info in self.children(folder, prefixes[depth - 1] if depth <= len(prefixes) else ""):
                yield info
                if info["type"] == DIRECTORY and depth != maxdepth and (depth <= len(prefixes) or not info["islink"]):
                    waiting.append((info["name"], depth + 1))

    def _implied_folder(self, name: str) -> Entry:
        return Entry(name, FOLDER, 0, DEFAULT_FOLDER_MODE, self.reader.manifest.snapshot.time_ns, has_mode=False)

    def _link_info(self, path: str, link: Entry) -> Info:
        """Describe what a link leads to, or else the link, so that a glob cannot silently lose a file."""
        entry = link
        with suppress(FileNotFoundError):
            entry = self.entry(link.name)
        return _info_of(path, entry) | {"islink": True, "destination": link.target}


def _info_of(path: str, entry: Entry) -> Info:
    return _info(path, entry.kind, entry.size, entry.mode, entry.mtime_ns)


def _info(path: str, kind: str, size: int, mode: int, mtime_ns: int) -> Info:
    name, bits = TYPES[kind]
    mtime = mtime_ns / NANOSECONDS
    return {"name": path, "size": size, "type": name, "mode": bits | mode, "mtime": mtime, "islink": False}
