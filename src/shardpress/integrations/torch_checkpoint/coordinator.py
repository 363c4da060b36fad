"""The coordinator's part in a save: opening a batch for all ranks, committing it, and giving up those that failed."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from torch.distributed.checkpoint import Metadata

from shardpress.engine.context import JobContext
from shardpress.errors import DamageError, ReplacedError, ShardpressError, UsageError
from shardpress.formats.dataset.entries import DEFAULT_FILE_MODE, TREE, Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.dataset.tree.checkpoint_listing import SHARDS, TENSOR, VALUE
from shardpress.formats.dataset.tree.nodes import TREE_NAME, Node, dict_node
from shardpress.integrations.torch_checkpoint.contents import Contents, Item, shard_key, tree_of
from shardpress.integrations.torch_checkpoint.paths import path_in
from shardpress.integrations.torch_checkpoint.rank_part import RankPart
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import CompressReport
from shardpress.latch import WAKE_SECONDS
from shardpress.operations.commit.change import OutdatedError
from shardpress.operations.compress.options import CompressOptions
from shardpress.operations.save.part import SavedPart
from shardpress.operations.save.plan import ArrayCommit

ASYNC_THREAD_NAME = "AsyncCheckpointExecutor"  # PyTorch runs each `async_save` in such a thread, which ends with it

_open_saves: set["OpenSave"] = set()
os.register_at_fork(after_in_child=_open_saves.clear)


class OpenSave:
    """A save that is neither committed nor given up.

    When a rank fails, PyTorch raises without telling the writer. The batch's marker names a process that still runs,
    so no other job would clean up after it. This process therefore does, when it begins its next save.
    """

    def __init__(self, storage: Storage, options: CompressOptions, ranks: int) -> None:
        self.ranks, self._place = ranks, storage.filesystem.real_root()
        self._thread: threading.Thread | None = threading.current_thread()
        self._context = context = JobContext(JobRecord.new("compress", storage.location).id)
        earlier = _open_saves.copy()
        _open_saves.add(self)
        try:
            for save in earlier:
                save._end_before(self)
            self._commit = commit = context.retry(lambda: ArrayCommit(storage, options, context))
            context.retry(lambda: commit.check(EntryTable.of([])))
        except BaseException:
            _open_saves.discard(self)
            raise
        self.target = commit.target
        context.retry(commit.prepare)

    def commit(self, metadata: Metadata, parts: Sequence[RankPart]) -> CompressReport:
        """Make all the parts visible at once. If that fails, nothing of them is left."""
        try:
            tree = _tree_for(metadata, parts)
            own = EntryTable.of([Entry(TREE_NAME, TREE, 0, DEFAULT_FILE_MODE, time.time_ns(), tree=tree)])
            saved = [*(part.saved for part in parts), SavedPart(own, [])]
            entries = EntryTable.concatenated([part.entries for part in saved])
            entries = entries[entries.names.order()]
            _check_readable(tree, entries)
            self._context.retry(lambda: self._commit.check(entries, holds_nothing=not metadata.state_dict_metadata))
            report = self._context.retry(lambda: self._commit.finish(saved, self._context))
        except BaseException as error:
            self.give_up()
            if isinstance(error, OutdatedError):
                why = "a snapshot that the checkpoint builds on was forgotten meanwhile"
                location = self.target.storage.location
                raise ReplacedError(f"nothing was committed to {location!r}: {why}; save it again") from None
            raise
        _open_saves.discard(self)
        return report

    def give_up(self) -> None:
        """Delete what the ranks wrote. None of them may be writing any more."""
        _open_saves.discard(self)
        with suppress(ShardpressError):  # a later commit closes the batch instead
            self._commit.abandon()

    def _end_before(self, later: "OpenSave") -> None:
        """Give this save up if it has failed. If it runs in the background at the same place, it commits first."""
        thread = self._thread
        if thread is not None and thread is not later._thread:
            comes_first = self._place == later._place and thread.name.startswith(ASYNC_THREAD_NAME)
            while comes_first and thread.is_alive() and self in _open_saves:
                thread.join(WAKE_SECONDS)
            if thread.is_alive():
                return
        if self in _open_saves:
            self.give_up()


def note_end_of_own_saves() -> None:
    """Note that this thread is in no save, so that another thread can tell that those it left open have failed."""
    for save in _open_saves.copy():
        if save._thread is threading.current_thread():
            save._thread = None


def _tree_for(metadata: Metadata, parts: Sequence[RankPart]) -> Node:
    shares: dict[str, dict[tuple[int, ...] | None, Node]] = {fqn: {} for fqn in metadata.state_dict_metadata}
    for part in parts:
        for fqn, offsets, node in part.nodes:
            if fqn not in shares or offsets in shares[fqn] or None in shares[fqn] or (offsets is None and shares[fqn]):
                raise UsageError(f"{fqn!r} was written twice, or is missing from the planner's metadata")
            shares[fqn][offsets] = node
    noted = metadata.planner_data
    notes_paths = bool(shares) and all(path_in(noted, fqn) for fqn in shares)
    items = []
    for fqn in filter(shares.__contains__, noted if notes_paths else shares):  # the paths are in the state's order
        path, shape = noted[fqn] if notes_paths else (fqn,), getattr(metadata.state_dict_metadata[fqn], "size", None)
        if not (own := shares[fqn]):
            raise UsageError(f"no rank wrote {fqn!r}")
        if None in own:
            items.append(Item(fqn, VALUE if shape is None else TENSOR, path, (), own[None]))
        else:
            members = [(shard_key(offsets), own[offsets]) for offsets in sorted(filter(None, own))]
            items.append(Item(fqn, SHARDS, path, tuple(shape or ()), dict_node(dict, members)))
    return tree_of(items, notes_paths, noted)


def _check_readable(tree: Node, entries: EntryTable) -> None:
    try:
        Contents.parse(tree, {entry.name: entry for entry in entries})
    except DamageError as error:
        raise UsageError(f"the ranks' parts make no whole checkpoint: {error}") from None
