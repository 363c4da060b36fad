"""Where a dataset is written: what may be there before, the commit, and the clean-up after it."""

import os
import stat

from shardpress.dataset import layout
from shardpress.dataset.manifest import committed_generation, read_root_bytes
from shardpress.dataset.root import FORMAT_NAME, MAX_ROOT_NBYTES, Root, digest_of
from shardpress.dataset.shards import Shard
from shardpress.dataset.storage import Storage
from shardpress.errors import StorageError, UsageError

FOLDERS = (layout.PAGES, layout.SHARDS)
FILE_SYSTEM_NAMES = ("lost+found",)


class Destination:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._real_path = os.path.realpath(storage.location)
        self._found_root = read_root_bytes(storage)
        self._files = self._list_files()
        self._old_generation = committed_generation(storage)
        if self._found_root is not None and not self._old_generation:  # root and copy are both unreadable
            self._old_generation = max(_generations(self._files).values(), default=0)
        self.generation = self._old_generation + 1

    def check_writable(self, *, overwrite: bool) -> None:
        location = self.storage.location
        if os.path.lexists(location) and not os.path.isdir(location):
            raise StorageError(f"{location!r} exists and is not a folder")
        is_our_root = self._found_root is None or f'"format":"{FORMAT_NAME}"'.encode() in self._found_root
        if not (is_our_root or _generations(self._files)):
            path = self.storage.path(layout.ROOT)
            raise StorageError(f"{path!r} is not a shardpress manifest, so it is never replaced")
        if not overwrite and (self._old_generation or self._found_root is not None):
            raise StorageError(f"{location!r} already holds a dataset; use --overwrite to replace it")
        known = (*FOLDERS, layout.LOCK, *FILE_SYSTEM_NAMES)
        foreign = [name for name in self.storage.list() if name not in known]
        foreign += [name for name in self._files if layout.generation_of(name) is None]
        if foreign and not overwrite:
            raise StorageError(
                f"{location!r} holds other files, such as {min(foreign)!r}; --overwrite writes beside them"
            )

    def refuse_overlap(self, source: str, status: os.stat_result) -> None:
        """The dataset would otherwise contain itself, or delete its own source."""
        real_path = source if stat.S_ISLNK(status.st_mode) else os.path.realpath(source)
        if f"{self._real_path}/".startswith(f"{real_path.rstrip('/')}/"):
            raise UsageError(f"the destination {self.storage.location!r} is inside the source {source!r}")
        if layout.is_dataset_part(self._real_path, real_path):
            raise UsageError(f"the source {source!r} is part of the dataset at the destination")

    def raise_if_lost_race(self) -> None:
        if read_root_bytes(self.storage) != self._found_root:
            raise StorageError(f"another job wrote {self.storage.location!r} first; its dataset was left as it is")

    def commit(self, root: Root, shards: list[Shard]) -> list[str]:
        """Make `root` the dataset, whose pages are written. Returns the files that nothing needs any more."""
        data = root.to_bytes()
        if len(data) > MAX_ROOT_NBYTES:
            raise UsageError(f"the root would have {len(data)} bytes, more than the format allows")
        copy = layout.root_copy_name(root.generation, digest_of(data))
        needed = {copy, *root.page_files(), *(name for shard in shards for name in (shard.file, shard.index_file))}
        with self.storage.locked():
            self.raise_if_lost_race()
            if missing := needed.difference(self._list_files(), [copy]):
                path = self.storage.path(min(missing))
                raise StorageError(f"{path!r} was written but is not there; do all workers share this file system?")
            draft = layout.root_draft_name(copy)
            self.storage.replace(draft, data, root.generation)
            self.storage.sync(layout.PAGES)
            self.storage.replace(copy, data, root.generation)
            for folder in FOLDERS:
                self.storage.sync(folder)
            self.storage.rename(draft, layout.ROOT)
            for folder in ("", layout.PAGES):
                self.storage.sync(folder)
        ours = _generations(self._list_files())
        unneeded = [name for name in ours.keys() - needed if ours[name] <= root.generation]
        # Copies of other roots go first, so that none outlives its draft or the files that it names.
        return sorted(unneeded, key=lambda name: not layout.ROOT_COPY.fullmatch(name))

    def _list_files(self) -> list[str]:
        return [name for folder in FOLDERS for name in self.storage.list(folder)]


def _generations(names: list[str]) -> dict[str, int]:
    """Of the names that are ours."""
    return {name: generation for name in names if (generation := layout.generation_of(name)) is not None}
