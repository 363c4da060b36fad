"""Taking a job up again after its service has stopped or died, so that it takes effect exactly once."""

import os
import shutil
from dataclasses import replace
from functools import partial

from shardpress.engine.context import JobContext
from shardpress.errors import StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import consistently, read_root
from shardpress.formats.dataset.root import Root
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.endings import Ending, load_ending
from shardpress.jobs.reports import CompressReport, PruneReport, Report
from shardpress.operations.commit import leftovers
from shardpress.operations.restore.staging import STAGING_PREFIX
from shardpress.operations.specs import JobSpec
from shardpress.processes import ENDED
from shardpress.retry import heard_by, retrying
from shardpress.storage.access import Access

COMMITTING_KINDS = ("compress", "forget", "remove")


def recover(spec: JobSpec, goes_on: bool, context: JobContext) -> Report | None:
    """Return the job's report, or raise its error, if its commit has landed.

    Otherwise keep what it has written for its next attempt, or give that up unless the job `goes_on`.
    """
    if spec.kind == "decompress" and not goes_on:
        shutil.rmtree(os.path.join(spec.settings["out"], STAGING_PREFIX + context.job_id), ignore_errors=True)
    if spec.kind not in COMMITTING_KINDS:
        return None
    with heard_by(context):
        return retrying(partial(_recover_commit, spec.storage(), goes_on, context))


def _recover_commit(storage: Storage, goes_on: bool, context: JobContext) -> Report | None:
    checkpoint = context.notes.checkpoint
    # The root is read last. A worker that has outlived the service can commit only until its marker is taken.
    markers = _own_markers(storage, context.job_id)
    batch = _take_over(storage, context.job_id, context.notes.driver if goes_on else ENDED) if markers else None
    root = read_root(storage)
    if commit := checkpoint.get("commit"):
        if root and context.job_id in root.closed.values():
            return _conclude(storage.restricted(Access(**commit["access"])), load_ending(commit["ending"]))
        if root and _may_have_landed(commit["batch"], commit["generation"], root, bool(markers)):
            changes = f"{storage.location!r} has changed too much since then to tell whether it landed"
            raise StorageError(f"the service stopped during this job's commit, and {changes}; look, and retry if not")
    checkpoint.update(commit=None, batch=batch)
    return None


def _may_have_landed(batch: str, generation: int, root: Root, is_marked: bool) -> bool:
    """A root that lacks the job may have forgotten it: it names only the last jobs, and none before an overwrite."""
    if root.generation < generation:
        return False
    return root.generation > generation and (root.replaced >= generation or not (is_marked or batch in root.closed))


def _conclude(storage: Storage, ending: Ending) -> Report:
    """Do what the job had left to do after its commit. `storage` is as restricted as the job's was."""
    undeleted = consistently(storage, lambda base: leftovers.clean_up(base, storage.names_in(layout.COMMITS)))
    if undeleted and isinstance(ending, PruneReport):
        raise leftovers.not_erased(undeleted, ending)
    if isinstance(ending, BaseException):
        raise ending
    if isinstance(ending, CompressReport):
        return replace(ending, **storage.filesystem.privacy_of(storage.path_of(layout.ROOT)))
    return ending


def _take_over(storage: Storage, job_id: str, driver: str) -> str | None:
    """Mark the job's open batch as that driver's, and return it. Others would take it for abandoned, and delete it."""
    with storage.filesystem.locked():
        markers, root = _own_markers(storage, job_id), read_root(storage)
        batches = set(map(layout.batch_of, markers)) - set(root.closed if root else ())
        if not batches:
            return None
        batch = max(batches, key=lambda batch: len(storage.files_of_batch(batch)))
        marker = layout.marker_name(batch, storage.filesystem.real_root(), job_id, driver)
        if marker not in markers:
            storage.create(marker, b"")
            storage.sync(layout.COMMITS)
        storage.delete_all({old for old in markers if layout.batch_of(old) == batch} - {marker})
    return batch


def _own_markers(storage: Storage, job_id: str) -> list[str]:
    own = layout.marker_name("", storage.filesystem.real_root(), job_id, "").removeprefix(f"{layout.COMMITS}/")
    return [name for name in storage.names_in(layout.COMMITS) if own in name and layout.MARKER.fullmatch(name)]
