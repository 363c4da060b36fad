"""From what the user typed to the paths that a scan starts at, and the names that they get."""

import codecs
import glob
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from shardpress.cuda.device import is_instance
from shardpress.errors import StorageError, UsageError, storage_errors
from shardpress.formats.dataset.tree.nodes import MAX_DEPTH
from shardpress.sources.local.globbing import expand
from shardpress.sources.patterns import Exclusions, Globs, is_path_pattern, texts_of
from shardpress.storage.paths import PathLike, local_path, protocol_of
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from shardpress.storage.remote.filesystem import Remote

Paths = PathLike | Iterable[PathLike]

STANDARD_INPUT = "-"
KEEP, FOLLOW = LINK_CHOICES = ("keep", "follow")


class Start(NamedTuple):
    path: str
    name: str  # empty for a folder whose contents are stored without it
    follows_link: bool = False
    is_match: bool = False
    """Whether a glob found it, by listing the folder that its name is counted from."""
    may_vanish: bool = False


@dataclass(frozen=True)
class Selection:
    """The sources of a job."""

    arguments: list[str]
    listed: list[Start]
    remotes: list["Remote"]
    exclude: Exclusions
    links: str | None
    """What to do with the symlinks that were not named as sources, if the user has said so."""

    @classmethod
    def from_description(cls, description: Mapping[str, Any], options: StorageOptions) -> Self:
        return cls(
            description["paths"],
            [Start(*start) for start in description["listed"]],
            [remote_at(url, options) for url in description["urls"]],
            Exclusions(description["exclude"], description["folder"]),
            description["links"],
        )

    def local_paths(self) -> Iterator[str]:
        yield from self.arguments
        yield from (start.path for start in self.listed)

    @property
    def digest(self) -> str:
        """Return a hash of the selected paths and URLs, whatever they hold."""
        paths = [*self.local_paths(), *(remote.shown for remote in self.remotes)]
        return hashlib.sha256(b"\0".join(map(os.fsencode, paths))).hexdigest()[:32]

    def starts(self) -> Iterator[Start]:
        for path in self.arguments:
            if os.path.lexists(path) or not glob.has_magic(path):
                yield Start(path, _last_name(path), follows_link=True)
            else:
                yield from _expand(path)
        yield from self.listed


def describe(
    sources: Paths | None, files_from: PathLike | None = None, exclude: Globs = None, links: str | None = None
) -> dict[str, Any]:
    """Return a selection as JSON values, which depend on no current folder and on no list in a file."""
    if links not in (None, *LINK_CHOICES):
        raise UsageError(f"links must be {' or '.join(LINK_CHOICES)}, not {links!r}")
    paths, exclude = list_sources(sources), texts_of(exclude)
    if STANDARD_INPUT in paths:
        raise UsageError("standard input can only be compressed, and only alone; write ./- for a file of that name")
    lines = [] if files_from is None else _read_list(files_from)
    if not (paths or lines):
        raise UsageError("no sources were given" if files_from is None else "the list of files is empty")
    return {
        "paths": [local_path(path) for path in paths if not protocol_of(path)],
        "listed": [start[:2] for start in _name_listed([line for line in lines if not protocol_of(line)])],
        "urls": [str(url) for url in (*paths, *lines) if protocol_of(url)],
        "exclude": exclude,
        "folder": os.getcwd() if any(map(is_path_pattern, exclude)) else "/",
        "links": links,
    }


def is_xarray(source: object) -> bool:
    is_ours = is_instance(source, "shardpress.sources.xarray.objects", "XarrayGroups")
    return is_ours or any(is_instance(source, "xarray", kind) for kind in ("Dataset", "DataArray", "DataTree"))


def holds_arrays(source: object, depth: int = 0) -> bool:
    """Tell arrays from paths. A list is one of paths unless it holds an array or a dict, however deep."""
    if isinstance(source, list | tuple):
        return depth > MAX_DEPTH or any(holds_arrays(item, depth + 1) for item in source)
    if isinstance(source, str | bytes | None):
        return False
    from shardpress.formats.dataset.tree.saving import is_leaf

    return is_leaf(source) or isinstance(source, Mapping)


def list_sources(sources: Paths | None) -> list[PathLike]:
    if holds_arrays(sources):
        raise UsageError("expected paths; arrays are compressed from a dict, a list or a tuple, and are never compared")
    if hasattr(sources, "dtype") or hasattr(sources, "dtypes"):
        kind = type(sources).__name__
        raise UsageError(f"a {kind} is no plain array; give the arrays that it holds")
    if hasattr(sources, "readline"):  # or its lines would be taken for paths
        raise UsageError("expected paths, not an open file; give its path, or use encode for bytes in memory")
    if isinstance(sources, Iterable) and not isinstance(sources, str | bytes):
        return list(sources)
    return [] if sources is None else [sources]


def _last_name(path: str) -> str:
    return os.path.basename(os.path.realpath(path) if path.endswith("/..") else path)


def _expand(pattern: str) -> list[Start]:
    """Expand a glob. Names start at the last folder before the wildcards, so `logs/**/*.txt` keeps its subfolders."""
    base, matches = expand(pattern)
    if not matches:
        raise StorageError(f"cannot read {pattern!r}: no file has that name or matches it")
    names = {match: _last_name(match) if ".." in match.split("/") else match for match in matches}
    return [Start(os.path.join(base, match), name, is_match=True, may_vanish=True) for match, name in names.items()]


def _read_list(source: PathLike) -> list[str]:
    """Read paths that are separated by lines or NULs. It takes Windows line ends, and UTF-8 or UTF-16 with a BOM."""
    if source == STANDARD_INPUT:
        data = sys.stdin.buffer.read() if sys.stdin else b""
    else:
        path = local_path(source)
        with storage_errors("read", path), open(path, "rb") as file:
            data = file.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        return [os.fsdecode(path) for path in data.split(b"\0") if path]
    return [os.fsdecode(line) for line in data.splitlines() if line.strip()]


def _name_listed(lines: list[str]) -> list[Start]:
    """Name listed paths. One below the current folder keeps its name, and others start at their common folder."""
    starts, outside = [], []
    for line in lines:
        if line.startswith(("/", "~/")) or ".." in line.split("/"):
            outside.append(local_path(line))
        else:
            starts.append(Start(local_path(line), os.path.normpath(line)))
    if outside:
        parent = os.path.commonpath([os.path.dirname(os.path.normpath(path)) for path in outside])
        starts += [Start(path, os.path.relpath(path, parent)) for path in outside]
    return [start._replace(name="") if start.name == "." else start for start in starts]
