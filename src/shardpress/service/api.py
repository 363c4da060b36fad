"""The public calls on datasets. Options mirror the command line's flags.

`device` is "auto", "gpu" or "cpu". A job runs on `client` if one is given, else on the current Dask client, else
in this process. With `workers` it runs on a cluster of its own instead: that many workers, none for 0, and for
"auto" one for each GPU if the job is large.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec

from shardpress.codecs.codec import Codec
from shardpress.coordinator.compress import CompressPlan
from shardpress.coordinator.options import CompressOptions, checked_flag
from shardpress.coordinator.patterns import Globs, Patterns
from shardpress.coordinator.reports import RestoreReport, VerifyReport
from shardpress.coordinator.restore import RestorePlan
from shardpress.coordinator.selection import Paths, Selection
from shardpress.coordinator.verify import VerifyPlan
from shardpress.dataset.storage import PathLike, Storage, local_path
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.service.dataset import Dataset
from shardpress.service.job import Job, await_result
from shardpress.service.placement import Placement, Workers

if TYPE_CHECKING:
    from distributed import Client

P = ParamSpec("P")


def submit(
    source: Paths | None,
    dest: PathLike,
    *,
    codec: str | Codec | None = None,
    chunk_size: int | str | None = None,
    shard_size: int | str | None = None,
    exclude: Globs = None,
    files_from: PathLike | None = None,
    attrs: Mapping[str, Any] | None = None,
    entry_attrs: Mapping[str, Mapping[str, Any]] | None = None,
    overwrite: bool = False,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> Job[Dataset]:
    """Start compressing files, folders and globs into the dataset `dest`.

    Wrong options raise here; whatever depends on the files raises from `Job.result`.
    """
    options = CompressOptions.checked(Recipe.from_options(codec, chunk_size), shard_size, attrs, entry_attrs, overwrite)
    storage, placement = Storage.at(dest), Placement.choose(device, client, workers)
    plan = partial(CompressPlan, Selection.of(source, files_from, exclude), storage, options)
    return Job(plan, placement, partial(Dataset, storage, "auto"))


def _awaited(start: Callable[P, Job[Dataset]]) -> Callable[P, Dataset]:
    def compress(*arguments: P.args, **options: P.kwargs) -> Dataset:
        """`submit`, then wait for the dataset."""
        return await_result(start(*arguments, **options))

    compress.__qualname__ = compress.__name__  # so that it pickles by name
    compress.__signature__ = inspect.signature(start).replace(return_annotation=Dataset)  # type: ignore[attr-defined]
    return compress


compress = _awaited(submit)


def decompress(
    dest: PathLike,
    out: PathLike,
    *,
    only: Globs = None,
    overwrite: bool = False,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> RestoreReport:
    """Restore entries below the folder `out`. After damage, it restores all that it can and then raises."""
    return await_result(start_decompress(dest, out, only, overwrite, Placement.choose(device, client, workers)))


def verify(
    dest: PathLike,
    *,
    against: Paths | None = None,
    exclude: Globs = None,
    files_from: PathLike | None = None,
    device: str = "auto",
    client: "Client | None" = None,
    workers: Workers = None,
) -> VerifyReport:
    """Check every stored byte, and compare with the sources, if they are given as they were to `compress`.

    Damage and differences raise a `DamageError`, whose `report` lists them.
    """
    return await_result(start_verify(dest, against, exclude, files_from, Placement.choose(device, client, workers)))


def open(dest: PathLike, *, device: str = "auto") -> Dataset:
    """Open a dataset for reading. Reads decode on the CPU unless `device` is "gpu"."""
    return Dataset(Storage.at(dest), device)


def start_decompress(
    dest: PathLike, out: PathLike, only: Globs, overwrite: bool, placement: Placement
) -> Job[RestoreReport]:
    patterns = Patterns(only)
    if only is not None and not patterns:
        raise UsageError("only is empty, so nothing would be restored; pass None for everything")
    plan = partial(RestorePlan, Storage.at(dest), local_path(out), patterns, checked_flag(overwrite, "overwrite"))
    return Job(plan, placement, lambda report: report)


def start_verify(
    dest: PathLike, against: Paths | None, exclude: Globs, files_from: PathLike | None, placement: Placement
) -> Job[VerifyReport]:
    has_sources = against is not None or files_from is not None
    if exclude and not has_sources:
        raise UsageError("exclude applies to the sources to compare with, but none were given")
    selection = Selection.of(against, files_from, exclude) if has_sources else None
    return Job(partial(VerifyPlan, Storage.at(dest), selection), placement, lambda report: report)
