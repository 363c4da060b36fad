"""The public calls on stored datasets and single files. Options mirror the command line's flags.

`device` is "auto", "gpu" or "cpu". A job runs on `client` if one is given, else on the current Dask client, else
in this process. With `workers` it runs on a cluster of its own instead: that many workers, none for 0, and for
"auto" one for each GPU, if there are several and the job is long enough to repay their start.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from shardpress.api import file_job
from shardpress.api.clients import find_client
from shardpress.api.compressing import written_dataset
from shardpress.api.file_or_dataset import file_at, first_given
from shardpress.api.job import Job, waiting_call
from shardpress.api.runner import Runner, Workers
from shardpress.errors import ClusterError, JobNotFoundError, UsageError, checked_flag
from shardpress.formats.dataset.names import checked_at, checked_snapshot_name
from shardpress.formats.dataset.storage import storage_at
from shardpress.jobs.handle import Handle
from shardpress.jobs.local_job import LOCAL_JOBS
from shardpress.jobs.reports import DiffReport, PruneReport, RepairReport, RestoreReport, VerifyReport
from shardpress.operations.specs import JobSpec
from shardpress.sizes import whole_number
from shardpress.sources.patterns import Globs, texts_of
from shardpress.sources.selection import Paths, describe
from shardpress.storage.paths import PathLike, local_path
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from distributed import Client

    from shardpress.api.dataset import Dataset

Options = Mapping[str, Any] | None


def prepare_decompress(
    dest: PathLike,
    out: PathLike,
    *,
    at: str | None = None,
    only: Globs = None,
    overwrite: bool = False,
    salvage: bool = False,
    allow_trailing: bool = False,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[RestoreReport]:
    """Restore entries below the folder `out`. After damage, it restores all that it can and then raises.

    `at` names a snapshot, and by default it is the latest. With `salvage`, what is left of a damaged file is written
    too, with ".damaged" after its name.

    Hard links become copies where the file system cannot link them, and a file that had holes gets one for each aligned
    4 KiB of zeros. A mode, time or attribute that cannot be set gives a warning. A name that the file system refuses,
    or takes for an earlier one, is listed in the report's `refused`, and fails the job once all else is restored.

    `dest` may also be a single compressed file from any tool, and `out` then names the file to write. If other bytes
    follow its data, the file is written and `TrailingBytesError` is raised, unless `allow_trailing` is true.
    """
    runner = Runner.choose(device, client, workers)
    for_urls, salvage = StorageOptions(storage_options, dest), checked_flag(salvage, "salvage")
    allow_trailing = checked_flag(allow_trailing, "allow_trailing")
    if file := file_at(dest, for_urls):
        file_job.refuse({"--only": only is not None, "--at": at is not None})
        return Job(file_job.decompress_job(file, out, for_urls, overwrite, salvage, allow_trailing, runner))
    if not (patterns := texts_of(only)) and only is not None:
        raise UsageError("only is empty, so nothing would be restored; pass None for everything")
    settings = {"at": checked_at(at), "only": patterns, "overwrite": checked_flag(overwrite, "overwrite")}
    spec = JobSpec.of("decompress", dest, storage_options, out=local_path(out), salvage=salvage, **settings)
    return Job(runner.job(spec))


def prepare_verify(
    dest: PathLike,
    *,
    at: str | None = None,
    against: Paths | None = None,
    exclude: Globs = None,
    files_from: PathLike | None = None,
    links: str | None = None,
    allow_trailing: bool = False,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[VerifyReport]:
    """Make the job of `verify` that checks every stored byte, and compares the bytes of files."""
    runner = Runner.choose(device, client, workers)
    for_urls = StorageOptions(storage_options, dest)
    allow_trailing = checked_flag(allow_trailing, "allow_trailing")
    if file := file_at(dest, for_urls):
        file_job.refuse({"--exclude": exclude, "--files-from": files_from, "--at": at is not None})
        return Job(file_job.verify_job(file, against, for_urls, allow_trailing, runner))
    has_sources = against is not None or files_from is not None
    if not has_sources and (name := first_given({"exclude": exclude, "links": links})):
        raise UsageError(f"{name} applies to the sources to compare with, but none were given")
    sources = describe(against, files_from, exclude, links) if has_sources else None
    settings = {"at": checked_at(at), "allow_trailing": allow_trailing}
    return Job(runner.job(JobSpec.of("verify", dest, storage_options, sources, **settings)))


def prepare_repair(
    dest: PathLike,
    *,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[RepairReport]:
    """Check every stored byte, and write again each damaged or missing file that the others make up for.

    Damage that remains raises a `DamageError`, whose `report` lists it.
    """
    return Job(Runner.choose(device, client, workers).job(JobSpec.of("repair", dest, storage_options)))


def prepare_forget(
    dest: PathLike,
    names: str | Iterable[str] = (),
    *,
    keep_last: int | None = None,
    across_sources: bool = False,
    erase: bool = False,
    dry_run: bool = False,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[PruneReport]:
    """Drop the snapshots of those names, or all but the last `keep_last`, and free the room that only they took.

    `keep_last` counts the snapshots of each set of sources apart, unless `across_sources` is true. Pipes and arrays
    are told apart by their entries' names. Shards that are mostly in use keep their unused bytes, unless `erase` is
    true.
    """
    runner = Runner.choose(device, client, workers)
    names = list(map(checked_snapshot_name, _listed(names)))
    if (names and keep_last is not None) or not (checked_flag(erase, "erase") or names or keep_last is not None):
        raise UsageError("give either the names of the snapshots to forget, or --keep-last")
    if keep_last is not None and not (keep_last := whole_number(keep_last, "--keep-last")):
        raise UsageError("--keep-last 0 would forget every snapshot; to be rid of a dataset, delete its folder")
    if checked_flag(across_sources, "across_sources") and not keep_last:
        raise UsageError("--across-sources needs --keep-last")
    settings = {"keep_last": keep_last, "across_sources": bool(across_sources), "erase": bool(erase)}
    settings["dry_run"] = checked_flag(dry_run, "dry_run")
    return Job(runner.job(JobSpec.of("forget", dest, storage_options, names=names, **settings)))


def prepare_remove(
    dest: PathLike,
    names: str | Iterable[str],
    *,
    dry_run: bool = False,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[PruneReport]:
    """Take the entries of those names, and all below them, out of every snapshot, and erase their bytes.

    Bytes that another entry shares stay, and the report's `shared` names those entries.
    """
    spec = JobSpec.of("remove", dest, storage_options, names=_listed(names), dry_run=checked_flag(dry_run, "dry_run"))
    return Job(Runner.choose(device, client, workers).job(spec))


def prepare_diff(
    dest: PathLike,
    old: str,
    new: str,
    *,
    storage_options: Options = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[DiffReport]:
    """List the entries that were added, removed, changed or only touched, from one snapshot to another."""
    spec = JobSpec.of("diff", dest, storage_options, old=checked_snapshot_name(old), new=checked_snapshot_name(new))
    return Job(Runner.choose(device, client, workers).job(spec))


def _listed(names: str | Iterable[str]) -> list[str]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str | bytes) else [names]


decompress = waiting_call(prepare_decompress, "decompress")
repair = waiting_call(prepare_repair, "repair")
forget = waiting_call(prepare_forget, "forget")
remove = waiting_call(prepare_remove, "remove")
diff = waiting_call(prepare_diff, "diff")


def open(dest: PathLike, *, at: str | None = None, storage_options: Options = None, device: str = "auto") -> "Dataset":
    """Open a snapshot for reading, by default the latest. Reads decode on the CPU unless `device` is "gpu"."""
    from shardpress.api.dataset import Dataset

    return Dataset(storage_at(dest, StorageOptions(storage_options)), device, checked_at(at))


def get_job(id: str, *, client: "Client | None" = None, storage_options: Options = None) -> Job[Any]:
    """A job of this process, or of the cluster of `client`, of the current client or of this account's service.

    `storage_options` are for opening its dataset, since a cluster never gives them out.
    """
    if not isinstance(id, str):
        raise UsageError(f"a job's id is a string, not {type(id).__name__}")
    handle: Handle | None = LOCAL_JOBS.get(id) if client is None else None
    if handle is None:
        from shardpress.service.connect import link_to, service_client

        try:
            client = find_client(client) or service_client()
        except ClusterError as error:
            raise JobNotFoundError(f"this process has no job {id!r}, and {error}") from None
        handle = link_to(client).find(id)
    if handle.record.kind != "compress":
        return Job(handle)
    open_dataset = partial(written_dataset, storage_at(handle.record.dataset, StorageOptions(storage_options)))
    return Job(handle, lambda report: report if report.format == "file" else open_dataset(report))


def connect(address: str | None = None, *, scheduler_file: PathLike | None = None) -> "Client":
    """A Dask client, which becomes the current one, with the keys that the cluster needs.

    By default it is for the scheduler in Dask's configuration, or else for this account's service.
    """
    from shardpress.service.connect import connect

    if address is not None and scheduler_file is not None:
        raise UsageError("give an address or a scheduler file, not both")
    return connect(address, None if scheduler_file is None else local_path(scheduler_file), set_as_default=True)
