"""Which entries make up a published model: its indexes, its loose safetensors files, and a hub cache's revision."""

import codecs
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from shardpress.api.dataset import Dataset
from shardpress.display import some_of
from shardpress.errors import DamageError, EntryNotFoundError, UsageError
from shardpress.formats.dataset.entries import FILE, FOLDER, SYMLINK
from shardpress.formats.dataset.links import resolve
from shardpress.retry import warn
from shardpress.sizes import MIB
from shardpress.sources.tensor_files import APPLE_PREFIX, SUFFIX, is_tensor_name
from shardpress.storage.paths import parents_of
from shardpress.untrusted import field, parse_object, require

MAIN_FILES = ("model.safetensors", "diffusion_pytorch_model.safetensors")  # of transformers, and of diffusers
MAIN_INDEXES = tuple(f"{name}.index.json" for name in MAIN_FILES)
INDEX = re.compile(r".*\.safetensors(\.\w+)?\.index(\.\w+)?\.json", re.IGNORECASE)  # a variant is named in either place
MAX_INDEX_NBYTES = 256 * MIB
IN_REVISION = re.compile(r"(?P<cache>(?:.*?/)?)snapshots/(?P<revision>[^/]+)/")
ABSENT_FILES = ".no_exist"  # a hub cache has an empty file in there for each one that a revision lacks
MAX_REF_NBYTES = 256


def is_index(name: str) -> bool:
    return bool(INDEX.fullmatch(name)) and not posixpath.basename(name).startswith(APPLE_PREFIX)


def parts_of_model(dataset: Dataset, chosen: str | None) -> list[str]:
    """Name the indexes and the files to load from. `chosen` is one of those, or the folder to look in."""
    folder = "" if chosen is None else _folder_named(dataset, chosen)
    if folder is None:
        return [str(chosen)]
    entries = (entry for entry in dataset.entries() if entry.kind in (FILE, SYMLINK) and entry.name.startswith(folder))
    names = [entry.name for entry in entries if is_tensor_name(entry.name) or is_index(entry.name)]
    names = _of_main_revisions(dataset, [name for name in names if ABSENT_FILES not in name.split("/")], folder)
    if not (parts := _governed(names)):
        where = f" in {chosen!r}" if folder else ""
        raise EntryNotFoundError(f"{dataset.location!r} has no entry that ends in {SUFFIX}{where}")
    return parts


def read_index(dataset: Dataset, name: str) -> dict[str, str]:
    """Return the entry that each tensor comes from."""
    try:
        require(resolve(dataset._reader, name).size <= MAX_INDEX_NBYTES, "it is too large")
        files = field(parse_object(dataset.read(name).removeprefix(codecs.BOM_UTF8)), "weight_map", dict)
        require(all(isinstance(file, str) and file for file in files.values()), "its weight_map must name files")
    except DamageError as error:
        raise DamageError(f"{name!r} is no valid index of safetensors files: {error}") from None
    paths = {file: posixpath.normpath(posixpath.join(posixpath.dirname(name), file)) for file in {*files.values()}}
    return {tensor: paths[file] for tensor, file in files.items()}


def prevailing(parts: Sequence[str]) -> str | None:
    """Choose among parts that have the same tensor.

    The main file prevails if the others lie beside or below it, as its variants do. Otherwise none does.
    """
    for part in parts:
        folder, name = posixpath.split(part)
        if name in MAIN_FILES and all(not folder or folder in parents_of(other) for other in parts):
            return part
    return None


def _folder_named(dataset: Dataset, name: str) -> str | None:
    """Return how the names below that folder begin, or None if it is a file. A folder need not have an entry."""
    try:
        entry = resolve(dataset._reader, name.rstrip("/") if isinstance(name, str) else name)
    except EntryNotFoundError:
        if any(entry.name.startswith(start := f"{name.rstrip('/')}/") for entry in dataset.entries()):
            return start
        raise
    return f"{entry.name}/" if entry.kind == FOLDER else None


def _of_main_revisions(dataset: Dataset, names: list[str], folder: str) -> list[str]:
    """Leave out the revisions of a hub cache that `refs/main` does not name."""
    caches = defaultdict[str, dict[str, list[str]]](dict)
    for name in names:
        if (match := IN_REVISION.match(name)) and len(folder) <= match.start("revision"):
            caches[match["cache"]].setdefault(match["revision"], []).append(name)
    others = set[str]()
    for cache, revisions in caches.items():
        if (main := _main_revision(dataset, cache)) in revisions:
            others.update(name for revision, own in revisions.items() if revision != main for name in own)
        elif main is not None:
            problem = f"{cache + 'refs/main'!r} names a revision that has no safetensors files here"
            folders = some_of([f"{cache}snapshots/{revision}" for revision in revisions])
            if len(revisions) > 1:
                raise UsageError(f"{problem}; choose one of {folders} with file=")
            warn(f"{problem}, so {folders} is loaded")
    return [name for name in names if name not in others]


def _main_revision(dataset: Dataset, cache: str) -> str | None:
    with suppress(EntryNotFoundError, UsageError):
        return dataset.read(f"{cache}refs/main", 0, MAX_REF_NBYTES).decode(errors="replace").strip()
    return None


def _governed(names: list[str]) -> list[str]:
    """An index stands for its folder and all below it. The files of other folders stand for themselves."""
    folders = defaultdict[str, list[str]](list)
    for name in names:
        folders[posixpath.dirname(name)].append(name)
    parts, indexed = list[str](), set[str]()
    for folder in sorted(folders):  # so that each comes before those below it
        if indexed.isdisjoint(["", *parents_of(folder)]):
            index = _index_among(folders[folder])
            indexed.update([folder] if index else [])
            parts += [index] if index else filter(is_tensor_name, folders[folder])
    return parts


def _index_among(names: list[str]) -> str | None:
    """Pick a folder's index. That of a variant counts only where the main weights are absent."""
    by_base = {posixpath.basename(name): name for name in names}
    if main := next(filter(None, map(by_base.get, MAIN_INDEXES)), None):
        return main
    indexes = list(filter(is_index, names)) if by_base.keys().isdisjoint(MAIN_FILES) else []
    if len(indexes) > 1:
        raise UsageError(f"there are several indexes, {some_of(indexes)}; choose one with file=")
    return indexes[0] if indexes else None
