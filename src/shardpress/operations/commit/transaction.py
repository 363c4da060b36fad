"""One job's part in the writing protocol: its marker, its commit, and its withdrawal after a failure."""

import itertools
import operator
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict

from shardpress.engine.context import JobContext
from shardpress.errors import DamageError, ReplacedError, StorageError, UnsupportedError, UsageError, written_but_absent
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import (
    Manifest,
    consistently,
    newest_root_copy,
    parse_root,
    read_root,
    read_root_bytes,
)
from shardpress.formats.dataset.root import MAX_ROOT_NBYTES, Root, digest_of
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.endings import Ending, dump_ending
from shardpress.operations.commit import leftovers
from shardpress.operations.commit.change import Change
from shardpress.processes import ENDED, this_process
from shardpress.retry import warn

REMEMBERED_BATCHES = 16  # so that a job whose commit is repeated still finds it
PAUSE_SECONDS = (0.01, 2.0)  # the first and the longest between two attempts


class Transaction:
    """One job's change to a dataset, from its first file to its commit.

    It builds on whatever root it finds when it commits. A subclass may replace the dataset instead.
    """

    lists_all_files = False
    """Whether it may rewrite other batches' shards, whose new names a search for its own would miss."""

    def __init__(self, storage: Storage, found_root: bytes | None, generation: int, context: JobContext) -> None:
        """`generation` is the one after that of the root that was found."""
        self.storage, self._found_root, self.generation = storage, found_root, generation
        self._job_id, self._driver = context.job_id, context.notes.driver or this_process()
        self._real_path = storage.filesystem.real_root()
        self._earlier_batch: str | None = context.notes.checkpoint.get("batch")
        """The job's own from before a restart, which is marked already."""
        self.use_tag("")

    def use_tag(self, tag: str) -> None:
        """Name the batch. With a tag, a rerun of the job has the same batch, and can use its shards."""
        self.batch, self._is_shared = self._earlier_batch or layout.batch_name(self.generation, tag), bool(tag)
        self._marker = layout.marker_name(self.batch, self._real_path, self._job_id, self._driver)

    def prepare(self) -> None:
        """Make the folders, and mark the batch as unfinished before any file of it exists."""
        storage = self.storage
        storage.filesystem.make_folders(*map(storage.path_of, ("", *layout.FOLDERS)))
        if self._earlier_batch:
            return
        storage.mark(self._marker)
        storage.sync(layout.COMMITS)
        if self._is_shared and any(storage.in_any_order(operator.call, [self.has_new_root, self._has_running_rival])):
            storage.delete(self._marker)  # that batch may be closed already, or is another job's
            self.use_tag("")
            self.prepare()

    def has_new_root(self) -> bool:
        return read_root_bytes(self.storage) != self._found_root

    def has_landed(self) -> bool:
        return self._is_landed_in(read_root(self.storage))

    def lost_race(self) -> StorageError:
        return ReplacedError(f"another job wrote {self.storage.location!r} first; its dataset was left as it is")

    def commit(self, build: Callable[[Change], None], foresee: Callable[[], Ending], context: JobContext) -> list[str]:
        """Have `build` change the newest root, until that lands. Return the garbage that could not be deleted.

        It may be called again, if the first call was killed. `foresee` tells how the job ends if the change lands.
        """
        for attempt in itertools.count():
            with self.storage.filesystem.locked():
                found = read_root_bytes(self.storage)
                try:
                    if self._is_landed_in(parse_root(found)) or self._attempt(found, build, foresee, context):
                        return self.clean_up()
                except StorageError as error:
                    if self.has_landed():
                        return self.clean_up()
                    if not isinstance(error, ReplacedError) or read_root_bytes(self.storage) == found:
                        raise
            context.tracker.allow_stops()
            context.tracker.sleep(random.uniform(0, min(PAUSE_SECONDS[0] * 2 ** min(attempt, 16), PAUSE_SECONDS[1])))
        raise AssertionError

    def clean_up(self) -> list[str]:
        try:
            return consistently(
                self.storage, lambda base: leftovers.clean_up(base, self.storage.names_in(layout.COMMITS))
            )
        except (DamageError, UnsupportedError) as error:
            warn(f"leftovers were not cleaned up: {error}")
            return []

    def withdraw(self) -> None:
        """After a failure: delete the batch's files. Those that a rerun or a pending commit may use stay."""
        storage = self.storage
        if self.has_landed():
            self.clean_up()
            return
        if not (storage.filesystem.stat(storage.path_of(self._marker)) or self._files_of({self.batch})):
            return
        ended = layout.marker_name(self.batch, self._real_path, self._job_id, ENDED)
        storage.mark(ended)
        storage.delete(self._marker)  # a commit that is still under way has now written its draft, or will fail
        drafts = filter(layout.ROOT_DRAFT.fullmatch, storage.names_in(layout.COMMITS))
        pending = max(map(layout.generation_of, drafts), default=0)
        is_alone = self._other_markers() == [ended]
        own = set(self._files_of({self.batch})) - {ended}
        root = read_root(storage)
        has_moved_on = root is not None and root.generation >= self.generation
        may_be_rerun = self._is_shared and not has_moved_on and any(map(layout.work_of, own))
        if own and (may_be_rerun or not is_alone or pending > (root.generation if root else 0)):
            return
        if own and self.has_new_root():
            try:
                own -= consistently(storage, Manifest.file_names)
            except (DamageError, UnsupportedError):
                return
        if root and self.batch in root.closed:
            self.clean_up()
        storage.delete_all(own)
        storage.delete(ended)

    def _base_for(self, found: bytes | None) -> Manifest | None:
        """Return what the commit builds on, or None if it begins a dataset."""
        base = Manifest(self.storage, found=found)
        if base.found_root != found:
            raise self.lost_race()
        return base

    def _begin(self, found: bytes | None) -> Change:
        base = self._base_for(found)
        # The new lists tell what the old ones did, so they must be as private.
        storage = self.storage.restricted(self.storage.filesystem.access_of_all([self.storage.path_of(layout.ROOT)]))
        return Change(storage, self.batch, base, base.root.generation + 1 if base else self.generation)

    def _attempt(
        self, found: bytes | None, build: Callable[[Change], None], foresee: Callable[[], Ending], context: JobContext
    ) -> bool:
        change = self._begin(found)
        base, names = change.base, self.storage.names_in(layout.COMMITS)
        if base and (self.batch in base.root.closed or base.root.replaced >= self.generation):
            raise self.lost_race()
        self._require_marker(self._marker in names)
        undeleted = leftovers.clean_up(base, names) if base else []
        build(change)

        markers, closed = leftovers.markers_by_batch(names), base.root.closed if base else {}
        abandoned = self._abandoned(
            {batch: own for batch, own in markers.items() if batch not in {self.batch, *closed}}
        )
        present = self._files_of({self.batch, *abandoned})
        if missing := change.new_files().difference(present):
            raise written_but_absent(self.storage.shown(min(missing)))
        remembered = [*closed][-REMEMBERED_BATCHES:]
        closed = {batch: job for batch, job in closed.items() if batch in markers or batch in remembered}
        closed |= dict.fromkeys(abandoned, "") | {self.batch: self._job_id}
        useless = [name for name in [*present, *self._doomed(), *undeleted] if not layout.MARKER.fullmatch(name)]
        root = change.finish(closed, useless, may_be_named=bool(abandoned))
        if context.save_checkpoint:  # the service may die before it hears of the commit
            outcome = {"ending": dump_ending(foresee()), "access": asdict(self.storage.filesystem.access)}
            context.notes.checkpoint["commit"] = {"batch": self.batch, "generation": root.generation, **outcome}
            context.save_checkpoint()
        context.tracker.pass_last_stop()
        return self._swap(change.storage, root, found, self._claimed_generation(change))

    def _abandoned(self, markers: dict[str, list[str]]) -> list[str]:
        """Choose the other jobs' batches that the commit closes."""
        return [batch for batch, own in markers.items() if leftovers.is_abandoned(self.storage, own)]

    def _doomed(self) -> list[str]:
        """List further files that go, unless the new root names them."""
        return []

    def _claimed_generation(self, change: Change) -> int:
        """Return the generation to claim, which must be the same for all the jobs that have found one root."""
        return change.generation

    def _swap(self, storage: Storage, root: Root, found: bytes | None, claimed: int) -> bool:
        if len(data := root.to_bytes()) > MAX_ROOT_NBYTES:
            raise UsageError(f"the root would have {len(data)} bytes, more than the format allows")
        try:
            Root.from_bytes(data)
        except DamageError as error:  # as when the old root's totals contradict its shards
            raise DamageError(
                f"{storage.location!r} was left as it is, since its next root is invalid: {error}"
            ) from None
        copy = layout.root_copy_name(root.generation, digest_of(data))
        draft = layout.root_draft_name(copy)
        storage.replace(draft, data, self.batch)
        storage.sync(layout.COMMITS)
        storage.replace(copy, data, self.batch)
        for folder in layout.FOLDERS:
            storage.sync(folder)
        if is_marked := storage.filesystem.stat(storage.path_of(self._marker)):
            storage.claim(claimed, draft)
            if storage.promote(draft, layout.ROOT, found, MAX_ROOT_NBYTES, self.batch):
                return True
        if not self.has_landed():  # a repeat of this commit writes the same copy
            with suppress(StorageError):
                for name in (copy, draft, layout.revoked_name(draft)):
                    storage.delete(name)
            self._require_marker(is_marked)
        return False

    def _require_marker(self, is_there: object) -> None:
        if not is_there:
            why = "another job has taken this one for dead, or the dataset was deleted"
            raise ReplacedError(f"nothing was committed to {self.storage.location!r}: {why}; run it again")

    def _is_landed_in(self, root: Root | None) -> bool:
        return root is not None and root.closed.get(self.batch) == self._job_id

    def _has_running_rival(self) -> bool:
        return any(map(leftovers.is_job_running, self._other_markers()))

    def _other_markers(self) -> list[str]:
        return [name for name in self.storage.names_in(layout.COMMITS, f"{self.batch}-job-") if name != self._marker]

    def _files_of(self, batches: set[str]) -> list[str]:
        is_only_own = batches == {self.batch} and not self.lists_all_files
        names = self.storage.files_of_batch(self.batch) if is_only_own else self.storage.all_files()
        return [name for name in names if layout.batch_of(name) in batches and layout.is_ours(name)]


def refuse_older_root(storage: Storage) -> None:
    """Refuse to build on a root that was put back, as by a copy that was brought up to date but for that file."""
    copy, root = newest_root_copy(storage) or "", read_root(storage)
    if not root or layout.generation_of(copy) <= root.generation:
        return
    # The listing may have missed the draft of a commit that is under way. So they are looked at in their order.
    draft = layout.root_draft_name(copy)
    there = [bool(storage.filesystem.stat(storage.path_of(name))) for name in (draft, layout.revoked_name(draft), copy)]
    if there == [False, False, True] and read_root(storage) == root:
        hint = f"copy it over {layout.ROOT} to go on from there"
        raise StorageError(f"in {storage.location!r}, {copy} is a newer root than {layout.ROOT}; {hint}")
