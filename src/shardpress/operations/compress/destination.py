"""Where a dataset is written: what may be there before, the commit, and the clean-up after it."""

import secrets
from collections.abc import Iterable
from contextlib import suppress

from shardpress.errors import DamageError, ReplacedError, StorageError, UnsupportedError, UsageError, written_but_absent
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import Manifest, committed_generation, files_of, parse_root, read_root_bytes
from shardpress.formats.dataset.root import FORMAT_NAME, MAX_ROOT_NBYTES, Root, digest_of
from shardpress.formats.dataset.shards import Shard
from shardpress.formats.dataset.storage import Storage
from shardpress.operations.compress import leftovers
from shardpress.operations.compress.options import CompressOptions
from shardpress.retry import warn
from shardpress.storage.access import Access
from shardpress.storage.local import LOCK
from shardpress.storage.paths import FILE_SYSTEM_NAMES, is_within

FOLDERS = (layout.SHARDS, layout.PAGES)
MARK_NBYTES = 8


class Destination:
    def __init__(self, storage: Storage, options: CompressOptions) -> None:
        self.storage, self.options, overwrite = storage, options, options.overwrite
        if storage.is_folder() is False:
            raise StorageError(f"{storage.location!r} exists and is not a folder")
        self._real_path = storage.filesystem.real_root()
        self._found_root = read_root_bytes(storage)
        old_generation, names = committed_generation(storage), self._list_files()
        if self._found_root is not None and not old_generation:  # root and copy are both unreadable
            generations = _generations(names)
            if not (generations or f'"format":"{FORMAT_NAME}"'.encode() in self._found_root):
                path = storage.shown(layout.ROOT)
                raise StorageError(f"{path!r} is not a shardpress manifest, so it is never replaced")
            old_generation = max(generations.values(), default=0)
        self._old_generation = old_generation
        self._unexplained = leftovers.unexplained(names, self._real_path, old_generation)
        self.generation = max([old_generation, *_generations(self._unexplained if overwrite else []).values()]) + 1
        self.holds_dataset = bool(old_generation) or self._found_root is not None
        self.mark = secrets.token_hex(MARK_NBYTES)
        """It is in the name of this job's marker, and in those of its shards if no other job can use them."""
        self._marker = layout.marker_name(self.generation, self._real_path, self.mark)
        self._may_be_committed = False
        replaced = [name for name in names if overwrite or not layout.work_of(name)]
        committed = [name for name, generation in _generations(replaced).items() if generation < self.generation]
        self.restrict(storage.filesystem.access_of_all(map(storage.path_of, [layout.ROOT, *committed])))
        root = parse_root(self._found_root)
        self.finished_work = root.work if root and not overwrite else ""
        """What the job that wrote the dataset did, if that is known and this job may be its repeat."""
        if self.holds_dataset and not (options.names_codec or overwrite):
            with suppress(DamageError, UnsupportedError):
                root = root or Manifest(self.storage).root  # from its copy
            if root and root.recipes:
                self.options = options.following(root, storage.location)

    def refuse_if_occupied(self) -> None:
        """Refuse a dataset that the job neither replaces nor extends, and a folder of other files."""
        if self.options.overwrite or (self.holds_dataset and self.options.append):
            return
        if self.holds_dataset:
            hint = "use --overwrite to replace it, or --append to add to it"
            raise StorageError(f"{self.storage.location!r} already holds a dataset; {hint}")
        known = (*FOLDERS, LOCK, *FILE_SYSTEM_NAMES)
        foreign = [name for name in self.storage.names_in() if name not in known]
        foreign += [name for name in self._list_files() if layout.generation_of(name) is None]
        if foreign:
            self.raise_if_lost_race()
            raise StorageError(
                f"{self.storage.location!r} holds other files, such as {min(foreign)!r}; --overwrite writes beside them"
            )

    def refuse_unexplained_files(self, own_indexes: Iterable[str] = ()) -> None:
        """Refuse files that no root or marker explains, unless this job overwrites or would write the same shards."""
        if self.options.overwrite or not self._unexplained:
            return
        own = set(map(layout.work_of, own_indexes))
        if others := [name for name in self._unexplained if layout.work_of(name) not in own]:
            self.raise_if_lost_race()
            name, location = others[0], self.storage.location
            if not layout.work_of(name):
                hint = f"copy it over {layout.ROOT} to go on from there"
                raise StorageError(f"in {location!r}, {name} is a newer root than {layout.ROOT}; {hint}")
            found = f"{location!r} holds shards that no root lists and no unfinished job has marked"
            if self.holds_dataset:
                files = f"{layout.SHARDS}/*-{layout.generation_of(name)}-*"
                raise StorageError(f"{found}; they may be of a newer root that was lost, so move {files} away first")
            hint = "bring that back, or use --overwrite to replace them"
            raise StorageError(f"{found}; they may be of a dataset that lost its {layout.ROOT}, so {hint}")

    def refuse_replacing_with_nothing(self, emptiness: str) -> None:
        """Refuse an empty overwrite, so that an unmounted disk or a failed producer cannot cost the last copy."""
        if self.options.overwrite and (self.holds_dataset or self._unexplained):
            raise StorageError(f"{emptiness}, so the dataset was not replaced")

    def refuse_overlap(self, source: str, real_path: str) -> None:
        """Refuse a source by which the dataset would contain itself, or which it would delete."""
        if is_within(self._real_path, real_path):
            raise UsageError(f"the destination {self.storage.location!r} is inside the source {source!r}")
        if layout.is_dataset_part(self._real_path, real_path):
            raise UsageError(f"the source {source!r} is part of the dataset at the destination")

    def restrict(self, access: Access) -> None:
        self.storage = self.storage.restricted(access)

    def prepare(self) -> None:
        """Make the folders, and mark the generation as unfinished before any shard of it exists."""
        self.storage.filesystem.make_folders(*map(self.storage.path_of, ("", layout.PAGES, layout.SHARDS)))
        self.storage.replace(self._marker, b"", self.generation)
        self.storage.sync(layout.PAGES)

    def withdraw(self) -> None:
        """After a failure: delete the shards that no later job could use, and the marker if it has nothing to mark.

        Those of a commit whose outcome is not known must stay.
        """
        if self._may_be_committed:
            return
        names = [name for name in self.storage.names_in(layout.SHARDS) if layout.generation_of(name) == self.generation]
        own = [name for name in names if f"-{self.generation}-{self.mark}" in name]
        for name in own + [self._marker] * (own == names):
            self.storage.delete(name)

    def has_new_root(self) -> bool:
        return read_root_bytes(self.storage) != self._found_root

    def lost_race(self) -> StorageError:
        return ReplacedError(f"another job wrote {self.storage.location!r} first; its dataset was left as it is")

    def raise_if_lost_race(self) -> None:
        if self.has_new_root():
            raise self.lost_race()

    def commit(self, root: Root, new_shards: list[Shard]) -> None:
        """Make `root` the dataset, whose pages are written. `finalise` must follow."""
        storage, data = self.storage, root.to_bytes()
        if len(data) > MAX_ROOT_NBYTES:
            raise UsageError(f"the root would have {len(data)} bytes, more than the format allows")
        copy = layout.root_copy_name(root.generation, digest_of(data))
        draft = layout.root_draft_name(copy)
        with storage.filesystem.locked():
            self.raise_if_lost_race()
            if missing := files_of(root, copy, new_shards).difference(self._list_files(), [copy]):
                raise written_but_absent(storage.shown(min(missing)))
            storage.replace(draft, data, root.generation)
            storage.sync(layout.PAGES)
            storage.replace(copy, data, root.generation)
            for folder in FOLDERS:
                storage.sync(folder)
            self._may_be_committed = True
            storage.claim(self._old_generation + 1, draft)
            if not storage.promote(draft, layout.ROOT, self._found_root, MAX_ROOT_NBYTES):
                raise self.lost_race()

    def finalise(self) -> None:
        """Make the root durable, whoever wrote it, and delete the files that it has made useless."""
        try:
            manifest = Manifest(self.storage)
            useless = leftovers.useless(self._list_files(), manifest, self.generation)
        except (DamageError, UnsupportedError, StorageError) as error:
            warn(f"leftovers were not cleaned up: {error}")
            useless = []
        for folder in ("", layout.PAGES):
            self.storage.sync(folder)
        for name in useless if useless and not manifest.faults else []:
            try:
                self.storage.delete(name)
            except StorageError as error:
                warn(f"leftovers were not cleaned up: {error}")
                return

    def _list_files(self) -> list[str]:
        """List the shards and then the pages, so that the marker of any shard that is seen is seen too."""
        return [name for folder in FOLDERS for name in self.storage.names_in(folder)]


def _generations(names: list[str]) -> dict[str, int]:
    """Map each of the names that are ours to its generation."""
    return {name: generation for name in names if (generation := layout.generation_of(name)) is not None}
