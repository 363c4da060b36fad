"""Making an append appear whole or not at all.

New shards lie past the stored shape, and one that was partly filled keeps its old items, so no reader notices either.
Only the metadata, and the variables that lack the dimension and are replaced, have to change together.
"""

import os
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import compress

from shardpress.errors import ShardpressError, storage_errors
from shardpress.formats.zarr.drafts import NEW, UNFINISHED, check_count, copy_object, remove_draft, seal
from shardpress.formats.zarr.hierarchy import consolidate, groups_around
from shardpress.formats.zarr.ownership import DRAFT
from shardpress.formats.zarr.turns import is_local, metadata_turn
from shardpress.formats.zarr.updates import journal, link_switch
from shardpress.formats.zarr.updates.changes import Change, Update
from shardpress.retry import OUTSIDE_JOBS, heard_by
from shardpress.storage.access import Access, access_of
from shardpress.storage.folder import Folder
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import joined, sync_folder
from shardpress.storage.requests import all_at_once
from shardpress.storage.zarr.overlay_store import OverlayStore

APPEND = f"{DRAFT}append-"
SAVED = "saved"


class Append:
    """An append to a store that cannot rename. What no reader sees goes straight to its keys."""

    def __init__(self, update: Update, is_dataset: bool) -> None:
        self._update, self._location, self._is_dataset = update, update.location, is_dataset
        self._name = APPEND + secrets.token_hex(6)
        self._draft = self._location.objects.under(f"{self._name}/{NEW}")

    def begin(self) -> None:
        objects = self._location.objects
        for name in {key.partition("/")[0] for key in objects.names_in(prefix=APPEND)}:  # of appends that were killed
            self._remove(name)

    def destination(self, change: Change) -> Folder:
        return (self._location.objects if change.is_hidden else self._draft).under(change.name)

    def commit(self, shards: int) -> int:
        """Take the number of shards that were written, and return the size of the metadata."""
        self._update.check_is_as_found()
        location, groups = self._location, groups_around(self._location)
        consolidated = {path: zarr_format for path, (zarr_format, is_so) in groups.items() if is_so}
        if self._is_dataset and "" in groups.keys() - consolidated.keys():
            consolidated = {"": groups[""][0]} | consolidated
            with metadata_turn(location.root), location.stock_errors():
                consolidate(location.store, "", consolidated[""])  # as it is, so that one write can commit it all
        top = location.root.under(next(iter(consolidated), location.path))
        with metadata_turn(top):
            overlay = OverlayStore(location.store, self._update.overlay.written)
            with location.stock_errors():
                for path, zarr_format in reversed(consolidated.items()):
                    consolidate(overlay, path, zarr_format)
            documents = {key: new for key, new in overlay.written.items() if new != location.root.read(key)}
            self._publish(top, documents, shards)
        return sum(map(len, documents.values()))

    def close(self) -> None:
        with suppress(ShardpressError), heard_by(OUTSIDE_JOBS):  # also after the job was cancelled
            self._remove(self._name)

    def _publish(self, top: Folder, documents: Mapping[str, bytes], shards: int) -> None:
        """Variables that are replaced go first, and are put back after a failure. Most are the same as before."""
        location, keys = self._location, self._draft.files()
        objects, saved = location.objects, location.objects.under(f"{self._name}/{SAVED}")

        def save_if_changed(key: str) -> bool:
            if (is_changed := (old := objects.read(key)) != self._draft.read(key)) and old is not None:
                saved.write(key, old)
            return is_changed

        changed = list(compress(keys, all_at_once(save_if_changed, keys)))
        try:
            all_at_once(partial(copy_object, self._draft, objects), changed)
            of_arrays = {joined(location.path, change.document) for change in self._update.changes}
            journal.write_in_order(location, documents, of_arrays)
        except BaseException:
            with suppress(ShardpressError), heard_by(OUTSIDE_JOBS):
                all_at_once(partial(copy_object, saved, objects), existed := saved.files())
                objects.delete_all(set(changed) - set(existed))
            raise

    def _remove(self, name: str) -> None:
        draft = self._location.objects.under(name)
        draft.delete_all(draft.files())


class FolderAppend(Append):
    """All shards go to a draft first, so a failure leaves nothing, and nor can a task that outlives its job."""

    def begin(self) -> None:
        super().begin()
        self._home = self._location.objects.path_of(self._name)
        self._draft = Folder(LocalFileSystem(f"{self._home}/{NEW}", drafts=f"{self._home}/{UNFINISHED}"))
        self._access = Access()
        for change in self._update.changes:
            self._access &= self._access_to(change)
        with storage_errors("write", self._location.objects.path):
            os.mkdir(self._home)
            self._access.narrow(self._home)
            for name in (NEW, UNFINISHED):
                os.mkdir(f"{self._home}/{name}")

    def destination(self, change: Change) -> Folder:
        return self._draft.under(change.name)

    def _publish(self, top: Folder, documents: Mapping[str, bytes], shards: int) -> None:
        location, objects = self._location, self._location.objects
        with storage_errors("write", objects.path):
            changes = self._update.changes
            found = sum(seal(self.destination(change).path, self._access_to(change))[0] for change in changes)
            check_count(objects.shown(), found, shards)
            for change in changes:
                if change.is_hidden and os.path.isdir(drafted := self.destination(change).path):
                    _merge(drafted, objects.path_of(change.name))
            sync_folder(objects.path)
            if not link_switch.has_symlinks(self._home):
                super()._publish(top, documents, shards)
                return
            sources = {objects.path_of(key): self._draft.path_of(key) for key in self._draft.files()}
            staged = Folder(LocalFileSystem(self._home)).restricted(self._access)
            for number, (key, document) in enumerate(documents.items()):
                staged.write(str(number), document)
                sources[location.root.path_of(key)] = staged.path_of(str(number))
            if sources:
                link_switch.switch(top.path, sources, self._access)

    def _access_to(self, change: Change) -> Access:
        """Return what the stored array allows, or for a new one its group's metadata."""
        names = ("zarr.json", ".zgroup") if change.old_shape is None else (change.name, change.document)
        return access_of(map(self._location.objects.path_of, names))

    def _remove(self, name: str) -> None:
        remove_draft(self._location.objects.path_of(name))


def append_to(update: Update, is_dataset: bool) -> Append:
    return (FolderAppend if is_local(update.location.objects) else Append)(update, is_dataset)


def _merge(source: str, target: str) -> None:
    """Move a file or a tree into place. A folder that is not there yet moves in one step."""
    if not (os.path.isdir(source) and os.path.isdir(target)):
        os.replace(source, target)
        return
    for name in os.listdir(source):
        _merge(f"{source}/{name}", f"{target}/{name}")
    sync_folder(target)
