"""The public calls that compress, which choose the kind of job from the source and the destination.

`device`, `client` and `workers` are as in `api.calls`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from shardpress.api import file_job
from shardpress.api.file_or_dataset import Given, first_given, writes_file
from shardpress.api.job import Job, starting_call, waiting_call
from shardpress.api.runner import Runner, Workers
from shardpress.cluster.shared_files import SharedFiles
from shardpress.codecs.codec import Codec
from shardpress.engine.bounds import ByName
from shardpress.engine.method import Filters
from shardpress.errors import UsageError, checked_flag
from shardpress.formats.dataset.storage import Storage, storage_at
from shardpress.jobs.handle import Handle
from shardpress.jobs.plan import Plan
from shardpress.jobs.record import JobRecord
from shardpress.jobs.reports import CompressReport
from shardpress.operations.specs import JobSpec
from shardpress.sources.patterns import Globs
from shardpress.sources.selection import STANDARD_INPUT, describe, holds_arrays, is_xarray, list_sources
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from distributed import Client

    from shardpress.api.dataset import Dataset
    from shardpress.operations.compress.options import CompressOptions
    from shardpress.sources.producer import Command


def prepare_compress(
    source: Any,
    dest: PathLike,
    *,
    format: str | None = None,
    seekable: bool = False,
    codec: str | Codec | None = None,
    level: int | None = None,
    dtype: object = None,
    filters: Filters = None,
    prefer: str | None = None,
    error_bound: ByName = None,
    relative_error: ByName = None,
    range_error: ByName = None,
    fill_value: ByName = None,
    allow_second_loss: bool = False,
    raw: bool = False,
    unpack: bool = False,
    allow_trailing: bool = False,
    chunk_size: int | str | None = None,
    shard_size: int | str | None = None,
    exclude: Globs = None,
    files_from: PathLike | None = None,
    links: str | None = None,
    from_command: str | None = None,
    stdin_name: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    entry_attrs: Mapping[str, Mapping[str, Any]] | None = None,
    overwrite: bool = False,
    append: bool = False,
    snapshot: str | None = None,
    reread: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
    detach: bool = False,
) -> Job[Any]:
    """Start compressing files, folders, globs, URLs or "-", which is standard input, into the dataset `dest`.

    In place of a source, `from_command` is a shell command whose output is stored, unless it fails. `links` is "keep"
    or "follow", for the symlinks in folders; without it they are kept, unless most of the files lie behind them.

    The source may also be an array of any library, a Dask array, or nested dicts and lists of arrays and scalars. The
    call then returns only once the arrays in this process may be changed again. A list is taken for paths unless it
    holds an array or a dict. Arrays that are the same view of the same memory are tied, and stored once; views that
    only overlap are stored apart. A key that cannot be part of a name is escaped and gets "~" and a number, but `load`
    gives the key itself. A job on arrays that fails deletes its shards.

    An xarray `Dataset`, `DataArray` or `DataTree` is stored with its labels and attributes. Its bounds go by the names
    of variables, and never apply to coordinates, times or integers. One that was stored within a bound before takes a
    second only with `allow_second_loss`, as does a lossy array straight from `to_dask` or `from_zarr`.

    With `format="file"`, one source goes into one ordinary `.zst`, `.gz`, `.lz4` or `.sz` file instead, and the job's
    result is its report. "auto" chooses between the two as the command line does. The file is one frame or member,
    unless `seekable` asks for many, with a seek table or as BGZF.

    `level`, from 1 (fastest) to 9 (densest), replaces the codec's own. `codec="auto"` chooses for each shard, as
    `prefer` says. Without `codec`, arrays and safetensors files get auto, and other files zstd; `level` or `filters`
    alone mean zstd for all. An append goes on with any codec and level that were named for the dataset. The type of
    numbers comes from `dtype` or a `.npy` header.

    Only `error_bound`, `relative_error` or `range_error` makes a job lossy, and only for the floats of arrays and
    `.npy` files, and for files that `raw` declares to hold nothing but floats. `range_error` is a share of each one's
    finite range. For arrays, each of the three and `fill_value` may map names to values; other arrays then stay exact.

    With `unpack`, `.gz`, `.zst`, `.lz4` and `.sz` sources are stored as their content, without the suffix. One whose
    data is followed by other bytes fails the job, unless `allow_trailing` is true.

    With `snapshot`, the sources become the dataset's latest snapshot, of that name. Only bytes that it lacks are
    stored, and only files that may have changed are read, unless `reread` is true.

    Wrong options raise here; whatever depends on the files raises from `Job.result`. Unless `detach` is true, the
    interpreter waits for the job before it exits.
    """
    runner = Runner.choose(device, client, workers)
    bounds: dict[str, Any] = {"error_bound": error_bound, "relative_error": relative_error, "range_error": range_error}
    bounds |= {"fill_value": fill_value}
    if is_xarray(source):
        from shardpress.sources.xarray.bounds import VariableBounds
        from shardpress.sources.xarray.capture import captured

        source, bounds = captured(source, VariableBounds(**bounds, allow_second_loss=allow_second_loss))
    has_arrays = holds_arrays(source)
    if checked_flag(allow_second_loss, "allow_second_loss") and not has_arrays:
        raise UsageError("allow_second_loss is for arrays and xarray objects; a file shows no earlier loss")
    sources, for_urls = [] if has_arrays else list_sources(source), StorageOptions(storage_options, dest)
    command = None
    if from_command is not None:
        from shardpress.sources.producer import Command

        command = Command.checked(from_command)
        if has_arrays or sources or files_from is not None or exclude:
            raise UsageError("--from-command takes the place of the sources, so give no others, and no --exclude")
        sources = [STANDARD_INPUT]
    for_datasets = {
        "--shard-size": shard_size is not None,
        "--files-from": files_from is not None,
        "--stdin-name": stdin_name is not None,
        "--exclude": exclude,
        "--attr": attrs or entry_attrs,
        "--append": append,
        "--snapshot": snapshot is not None,
        "--reread": reread,
        "--unpack": unpack or allow_trailing,
        "--detach": detach,
        "a cluster": runner.asks_for_cluster,
    }
    encoding: dict[str, Any] = {"codec": codec, "level": level, "chunk_size": chunk_size, "prefer": prefer}
    encoding |= {"dtype": dtype, "filters": filters} | bounds
    is_to_file = writes_file(format, sources, dest, for_urls, for_datasets)
    if checked_flag(seekable, "seekable") and not is_to_file:
        raise UsageError("--seekable is for a single file; a dataset always has an index")
    if has_arrays:
        for_files = {"files_from": files_from is not None, "stdin_name": stdin_name is not None, "exclude": exclude}
        _refuse_for_arrays(
            for_files | {"links": links, "raw": raw, "unpack": unpack, "format": is_to_file, "detach": detach}
        )
    elif is_to_file:
        file_job.refuse(for_datasets | {"--raw": raw})
        return Job(file_job.compress_job(command or sources, dest, for_urls, encoding, seekable, overwrite, runner))

    from shardpress.operations.compress.options import CompressOptions

    options = CompressOptions.checked(
        **encoding,
        raw=raw,
        unpack=unpack,
        allow_trailing=allow_trailing,
        shard_size=shard_size,
        attrs=attrs,
        entry_attrs=entry_attrs,
        overwrite=overwrite,
        append=append,
        snapshot=snapshot,
        reread=reread,
    )
    storage = storage_at(dest, for_urls)
    settings = _as_plain(encoding | {"shard_size": shard_size}, options)
    if has_arrays:
        job = _save_job(source, storage, options, settings, runner, allow_second_loss)
    elif sources == [STANDARD_INPUT] and files_from is None:
        if detach or runner.asks_for_cluster:
            raise UsageError("standard input or a command's output is compressed in this process, not on a cluster")
        planner = _piped_planner(stdin_name, command, storage, options)
        job = runner.local_job(JobRecord.new("compress", storage.location), planner, SharedFiles())
        job.describe([file_job.FROM_COMMAND if command else "standard input"], settings)
    elif stdin_name is not None:
        raise UsageError("a name for standard input was given, but the source is not -")
    else:
        spec = JobSpec.of("compress", dest, storage_options, describe(sources, files_from, exclude, links), **settings)
        job = runner.job(spec, detach=checked_flag(detach, "detach"))
    return Job(job, partial(written_dataset, storage))


def _piped_planner(
    name: str | None, command: "Command | None", storage: Storage, options: "CompressOptions"
) -> Callable[..., Plan]:
    """Return what plans the compression of standard input, or of a command's output, as one entry."""
    from shardpress.operations.compress.piped import DEFAULT_NAME, PipedPlan

    if options.unpack:
        raise UsageError("--unpack goes by the names of files; pipe `shardpress decompress - -o -` in instead")
    if options.method.lossy_codec:
        raise UsageError("an error bound cannot apply to standard input, whose format cannot be checked in advance")
    kind: Callable[..., Plan] = PipedPlan
    if options.snapshot and options.method.can_share_pieces:
        from shardpress.operations.snapshot.piped import PipedSnapshotPlan

        kind = PipedSnapshotPlan
    return partial(kind, DEFAULT_NAME if name is None else name, command, storage, options)


def _as_plain(given: dict[str, Any], options: "CompressOptions") -> dict[str, Any]:
    """Return the checked options of a compression, with JSON values in the place of objects."""
    codec = given["codec"]
    names = ("raw", "attrs", "entry_attrs", "overwrite", "append", "snapshot", "reread", "unpack", "allow_trailing")
    return given | {
        **{name: dict(value) for name, value in given.items() if isinstance(value, Mapping)},
        "codec": codec.to_dict() if isinstance(codec, Codec) else codec,
        "dtype": None if given["dtype"] is None else options.method.dtype,
        "filters": options.method.filters or None,
        **{name: getattr(options, name) for name in names},
    }


def written_dataset(storage: Storage, report: CompressReport) -> "Dataset":
    from shardpress.api.dataset import Dataset

    return Dataset(storage, "auto", report.snapshot, report)


def _save_job(
    source: object,
    storage: Storage,
    options: "CompressOptions",
    settings: dict[str, Any],
    runner: Runner,
    allows_second_loss: bool,
) -> Handle:
    """Make the job that saves arrays.

    Those on the host are shipped only to a cluster that was asked for: they travel more slowly than a GPU compresses.
    """
    from shardpress.api.array_job import OWN_ARRAYS, ArrayJob
    from shardpress.operations.save.plan import plan_save
    from shardpress.sources.arrays import Arrays
    from shardpress.sources.marked_arrays import loss_of
    from shardpress.sources.xarray.losses import refuse_second_loss

    method = options.for_arrays().method
    arrays = Arrays.capture(source).bounded_by(method)
    for name in () if allows_second_loss else arrays.bounds:
        refuse_second_loss(loss_of(arrays.lazy.get(name)).attrs, f"the array {name!r}")
    arrays.arranged_for(method)  # so that wrong options raise at the call
    planner = partial(plan_save, arrays, storage, options, runner.asks_for_cluster)
    job = ArrayJob("compress", storage.location, planner, runner, bool(arrays.views), storage.filesystem.real_root())
    job.describe([OWN_ARRAYS], settings)
    return job


def _refuse_for_arrays(given: Given) -> None:
    if name := first_given(given):
        reason = "this process holds them" if name == "detach" else "it is for files"
        raise UsageError(f"{name} cannot be used with arrays, since {reason}")


submit = starting_call(prepare_compress, "submit")
compress = waiting_call(prepare_compress, "compress", "`submit`, then wait for the `Dataset`, or a file's report.")
