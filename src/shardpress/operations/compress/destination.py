"""Where a dataset is written: what may be there before, and whether the job replaces it or builds on it."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from shardpress.engine.bounds import MANY_RECIPES
from shardpress.engine.context import JobContext
from shardpress.errors import DamageError, StorageError, UnsupportedError, UsageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import ARRAY, FILE
from shardpress.formats.dataset.manifest import (
    Manifest,
    consistently,
    newest_root_copy,
    parse_root,
    read_root,
    read_root_bytes,
)
from shardpress.formats.dataset.pages.page import Node, Page
from shardpress.formats.dataset.pages.snapshots import Snapshot
from shardpress.formats.dataset.root import FORMAT_NAME
from shardpress.formats.dataset.storage import Storage
from shardpress.operations.commit.change import Change
from shardpress.operations.commit.transaction import Transaction, refuse_older_root
from shardpress.operations.compress.options import CompressOptions
from shardpress.storage.access import Access
from shardpress.storage.local import LOCK
from shardpress.storage.paths import FILE_SYSTEM_NAMES, is_within


class Destination(Transaction):
    def __init__(self, storage: Storage, options: CompressOptions, context: JobContext) -> None:
        self.options, overwrite = options, options.overwrite
        self._history: dict[Node, dict[str, str]] = {}
        """For each leaf of the tree `_history_pages`, its snapshots' sources by their names."""
        self._history_pages: list[Page] = []
        if (is_folder := storage.is_folder()) is False:
            raise StorageError(f"{storage.location!r} exists and is not a folder")
        root = parse_root(found := read_root_bytes(storage))
        is_absent = is_folder is None and found is None
        names = storage.all_files() if (overwrite or not root) and not is_absent else []
        copy = newest_root_copy(storage) if names else None
        if not (root or found is None or any(map(layout.is_ours, names)) or f'"{FORMAT_NAME}"'.encode() in found):
            raise StorageError(f"{storage.shown(layout.ROOT)!r} is not a shardpress manifest, so it is never replaced")
        self._old_generation = root.generation if root else layout.generation_of(copy)
        super().__init__(storage, found, max(self._old_generation, layout.generation_of(copy)) + 1, context)
        self.holds_dataset = bool(self._old_generation) or found is not None
        if overwrite:
            self._refuse_if_written_since_first_attempt(found, context)
        unfinished = layout.unfinished_batches(names, self._real_path)
        others = [name for name in names if layout.batch_of(name) not in unfinished or self.holds_dataset]
        self._unexplained = [] if self.holds_dataset else sorted(filter(layout.work_of, others))
        """Shards that no root or marker explains. They may be all that is left of a dataset."""
        replaced = [name for name in others if overwrite and not name.startswith(layout.COMMITS)]
        self.restrict(
            storage.filesystem.access_of_all(map(storage.path_of, [layout.ROOT, *filter(None, [copy]), *replaced]))
        )
        self.finished_work = root.work if root and not overwrite else ""
        """What the job that wrote the dataset did, if that is known and this job may be its repeat."""
        if root and options.builds_on_dataset:
            refuse_older_root(storage)
        if self.holds_dataset and not (options.names_codec or overwrite):
            with suppress(DamageError, UnsupportedError):
                root = root or Manifest(self.storage).root  # from its copy
            if root and root.recipes:
                self.options = options.following(root, storage.location)
        if root and options.builds_on_dataset and len(root.recipes) >= MANY_RECIPES:
            self.options = replace(self.options, most_fine_bounds=0)

    @property
    def has_base(self) -> bool:
        return self.holds_dataset and self.options.builds_on_dataset

    def refuse_if_occupied(self) -> None:
        """Refuse a dataset that the job neither replaces nor extends, and a folder of other files."""
        if self.options.overwrite or self.has_base:
            return
        if self.holds_dataset:
            hint = "use --overwrite to replace it, or --append or --snapshot to add to it"
            raise StorageError(f"{self.storage.location!r} already holds a dataset; {hint}")
        known = (*layout.FOLDERS, LOCK, *FILE_SYSTEM_NAMES)
        names = self.storage.names_in()
        foreign = [name for name in names if name not in known]
        foreign += [name for name in (self.storage.all_files() if names else []) if not layout.is_ours(name)]
        if foreign and not self._was_begun_meanwhile():
            raise StorageError(
                f"{self.storage.location!r} holds other files, such as {min(foreign)!r}; --overwrite writes beside them"
            )

    def refuse_unexplained_files(self, own_indexes: Iterable[str] = ()) -> None:
        """Refuse shards that no root or marker explains, unless this job overwrites or would write the same ones."""
        if self.options.overwrite or not self._unexplained:
            return
        own = set(map(layout.work_of, own_indexes))
        others = {name for name in self._unexplained if layout.work_of(name) not in own}
        if others and others.intersection(self.storage.names_in(layout.SHARDS)) and not self._was_begun_meanwhile():
            found = f"{self.storage.location!r} holds shards that no root lists and no unfinished job has marked"
            hint = "bring that back, or use --overwrite to replace them"
            raise StorageError(f"{found}; they may be of a dataset that lost its {layout.ROOT}, so {hint}")

    def refuse_replacing_with_nothing(self, emptiness: str) -> None:
        """Refuse an empty overwrite or snapshot, lest an unmounted disk or a failed producer cost the data."""
        if self.options.overwrite and (self.holds_dataset or self._unexplained):
            raise StorageError(f"{emptiness}, so the dataset was not replaced")
        if self.options.snapshot and self.has_base and consistently(self.storage, _holds_files):
            raise StorageError(f"{emptiness}, so no snapshot was made")

    def refuse_overlap(self, source: str, real_path: str) -> None:
        """Refuse a source by which the dataset would contain itself, or which it would delete."""
        if is_within(self._real_path, real_path):
            raise UsageError(f"the destination {self.storage.location!r} is inside the source {source!r}")
        if layout.is_dataset_part(self._real_path, real_path):
            raise UsageError(f"the source {source!r} is part of the dataset at the destination")

    def parent_in(self, sources_digest: str, base: Manifest | None = None) -> Snapshot:
        """Return the last snapshot of the same sources, or else the latest. It refuses a name that is taken."""
        if not base:
            return consistently(self.storage, partial(self.parent_in, sources_digest))
        name, latest, history = self.options.snapshot, base.root.latest, self._history_of(base)
        if name == latest.name or any(name in sources for sources in history.values()):
            raise StorageError(f"{self.storage.location!r} already has a snapshot {name!r}")
        if latest.sources == sources_digest:
            return latest
        leaves = (leaf for leaf in reversed(history) if sources_digest in history[leaf].values())
        earlier = (own for leaf in leaves for own in reversed(base.load_snapshots(leaf)))
        return next((own for own in earlier if own.sources == sources_digest), latest)

    def privacy(self) -> dict[str, Any]:
        """Return the fields of a report that say how private the committed dataset is."""
        return self.storage.filesystem.privacy_of(self.storage.path_of(layout.ROOT))

    def restrict(self, access: Access) -> None:
        self.storage = self.storage.restricted(access)

    def raise_if_lost_race(self) -> None:
        """Raise if another job's commit has left this one no way to land."""
        if self.options.builds_on_dataset:
            root = read_root(self.storage)
            has_lost = root is not None and (self.batch in root.closed or root.replaced >= self.generation)
        else:
            has_lost = self.has_new_root()
        if has_lost and not self.has_landed():
            raise self.lost_race()

    def _refuse_if_written_since_first_attempt(self, found: bytes | None, context: JobContext) -> None:
        """An overwrite that a restart has interrupted replaces only the dataset that it set out to replace."""
        digest = hashlib.sha256(found or b"").hexdigest()
        if context.notes.checkpoint.setdefault("replaces", digest) != digest and found is not None:
            raise self.lost_race()
        if context.save_checkpoint:  # before the scan, which may take long
            context.save_checkpoint()

    def _history_of(self, base: Manifest) -> dict[Node, dict[str, str]]:
        """A job asks several times, and reads each page once."""
        if (pages := base.root.snapshot_pages) != self._history_pages:
            leaves = base.pages.leaves(pages)
            found = self.storage.in_any_order(lambda leaf: self._history.get(leaf) or base.load_sources(leaf), leaves)
            self._history, self._history_pages = dict(zip(leaves, found, strict=True)), pages
        return self._history

    def _was_begun_meanwhile(self) -> bool:
        """Tell whether another job has just made the dataset. That raises, unless this one can build on it."""
        self.raise_if_lost_race()
        return self.has_new_root()

    def _base_for(self, found: bytes | None) -> Manifest | None:
        if self.options.builds_on_dataset and (self.holds_dataset or found is not None):
            return super()._base_for(found)
        if found != self._found_root:
            raise self.lost_race()
        return None

    def _begin(self, found: bytes | None) -> Change:
        change = super()._begin(found)
        if self.options.overwrite:
            change.update(replaced=change.generation)
        return change

    def _abandoned(self, markers: dict[str, list[str]]) -> list[str]:
        return list(markers) if self.options.overwrite else super()._abandoned(markers)

    def _doomed(self) -> list[str]:
        """An overwrite deletes every file that has one of our names, but for those of the commit itself."""
        names = filter(layout.is_ours, self.storage.all_files() if self.options.overwrite else [])
        return [name for name in names if not (layout.generation_of(name) and name.startswith(layout.COMMITS))]

    def _claimed_generation(self, change: Change) -> int:
        return change.generation if change.base else self._old_generation + 1


def _holds_files(manifest: Manifest) -> bool:
    has_bytes = any(snapshot.size for snapshot in manifest.snapshots())
    return has_bytes or bool(manifest.entry_table(skip_lost=True).are(FILE, ARRAY).any())
