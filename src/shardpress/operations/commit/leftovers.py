"""What jobs leave behind: whose batches are abandoned, and deleting what a commit has made useless."""

import time

from shardpress.display import some_of
from shardpress.errors import StorageError
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.storage import Storage
from shardpress.jobs.reports import PruneReport
from shardpress.processes import is_running
from shardpress.retry import warn

SILENT_SECONDS = 24 * 3600  # after which a job on another machine is taken for dead


def markers_by_batch(names: list[str]) -> dict[str, list[str]]:
    markers: dict[str, list[str]] = {}
    for name in filter(layout.MARKER.fullmatch, names):
        markers.setdefault(layout.batch_of(name), []).append(name)
    return markers


def is_job_running(marker: str) -> bool | None:
    return is_running(marker.rpartition("-")[2])


def is_abandoned(storage: Storage, markers: list[str]) -> bool:
    """Guess whether all the jobs of a batch have ended. A wrong guess fails such a job, but loses nothing else."""
    place = f"-job-{layout.place_of(storage.filesystem.real_root())}-"
    verdicts = set(map(is_job_running, markers))
    if True in verdicts or not all(place in marker for marker in markers):
        return False
    if verdicts == {False}:
        return True

    def are_old(names: list[str]) -> bool:
        stats = (storage.filesystem.stat(storage.path_of(name)) for name in names)
        return all(stat and 0 < stat.mtime_ns / 1e9 < time.time() - SILENT_SECONDS for stat in stats)

    return are_old(markers) and are_old(sorted(storage.files_of_batch(layout.batch_of(markers[0])), reverse=True))


def not_erased(undeleted: list[str], report: PruneReport) -> StorageError:
    """Return the error of a `forget` or `remove` that has committed, but has left some of its garbage."""
    problem = f"{some_of(undeleted)} could not be deleted; run it again once that is possible"
    return StorageError(f"{report.dataset!r} was changed, but {problem}", report)


def clean_up(manifest: Manifest, names: list[str]) -> list[str]:
    """Delete what the root's commit has made useless, and return what could not be deleted. Any job may do this.

    `names` is a listing of the folder of commits. No copy of a root may outlive its draft or its files, no garbage its
    marker, and no marker its claim.
    """
    storage, root = manifest.storage, manifest.root
    markers = [name for name in filter(layout.MARKER.fullmatch, names) if layout.batch_of(name) in root.closed]
    old = [name for name in names if 0 < layout.generation_of(name) <= root.generation and name != manifest.root_copy]
    is_due = any(layout.batch_of(marker) == next(reversed(root.closed)) for marker in markers)
    useless = [*old, *(manifest.garbage() if is_due else [])]
    if not (useless or markers):
        return []
    for folder in ("", layout.COMMITS):  # the root must be durable first, whoever wrote it
        storage.sync(folder)
    copies, claims = (set(filter(pattern.fullmatch, useless)) for pattern in (layout.ROOT_COPY, layout.CLAIM))
    try:
        for turn in (copies, set(useless) - copies - claims, markers, claims):
            storage.delete_all(turn)
    except StorageError as error:
        warn(f"leftovers were not cleaned up: {error}")
        return [name for name in useless if not layout.generation_of(name)]
    return []
