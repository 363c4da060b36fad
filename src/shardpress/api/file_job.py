"""Jobs on single files, and checking their options."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from shardpress.api.file_or_dataset import Given, first_given
from shardpress.api.runner import Runner
from shardpress.engine.context import JobContext
from shardpress.engine.recipe import FILTERED_SUFFIX
from shardpress.errors import UsageError, checked_flag
from shardpress.formats.single_file.formats import file_recipe, name_of_content
from shardpress.jobs.local_job import LocalJob
from shardpress.jobs.record import JobKind, JobRecord
from shardpress.jobs.reports import Report
from shardpress.retry import heard_by
from shardpress.sources.places import (
    STANDARD_STREAM,
    Place,
    is_folder,
    is_spelt_as_folder,
    last_name_of,
    name_of,
    place_of,
)
from shardpress.sources.selection import Paths, list_sources
from shardpress.storage.filesystem import FileSystem
from shardpress.storage.local import LocalFileSystem
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions

if TYPE_CHECKING:
    from shardpress.sources.producer import Command

FROM_COMMAND = "the output of a command"  # in the place of its text, which may hold a password


class FileJob(LocalJob):
    """One writer or reader goes through the file in order, so a cluster would add nothing."""

    def __init__(self, kind: JobKind, file: Place, work: Callable[[str, JobContext], Report], runner: Runner) -> None:
        if runner.asks_for_cluster:
            raise UsageError("a single file is read or written in this process, not on a cluster")

        def run(job: LocalJob) -> Report:
            with heard_by(job.context):
                return runner.run_listed(job, partial(work, runner.device, job.context))

        super().__init__(JobRecord.new(kind, name_of(file)), run)


def compress_job(
    sources: "list[PathLike] | Command",
    dest: PathLike,
    options: StorageOptions,
    encoding: Mapping[str, Any],
    seekable: bool,
    overwrite: bool,
    runner: Runner,
) -> FileJob:
    from shardpress.operations.single_file.writing import compress_file

    source, place = _only_place(sources, options) if isinstance(sources, list) else sources, place_of(dest, options)
    recipe = file_recipe(name_of(place), seekable, **encoding)
    run = partial(compress_file, source, place, recipe, checked_flag(overwrite, "overwrite"))
    job = FileJob("compress", place, run, runner)
    job.describe(
        [name_of(source) if isinstance(source, str | FileSystem) else FROM_COMMAND],
        {**encoding, "seekable": seekable, "overwrite": overwrite},
    )
    return job


def decompress_job(
    file: Place,
    out: PathLike,
    options: StorageOptions,
    overwrite: bool,
    salvage: bool,
    allow_trailing: bool,
    runner: Runner,
) -> FileJob:
    from shardpress.operations.single_file.reading import decompress_file

    if last_name_of(file).endswith(FILTERED_SUFFIX):
        raise UsageError(f"{name_of(file)!r} is a shard whose filters only its dataset knows; decompress the dataset")
    place = place_of(out, options)
    if isinstance(place, LocalFileSystem) and (is_spelt_as_folder(out) or is_folder(place)):
        if not (name := name_of_content(last_name_of(file))):
            raise UsageError(
                f"{place.root!r} is a folder, and no suffix says what to call the file in it; give its path"
            )
        place = place_of(place.below_root(name), options)
    if salvage and not isinstance(place, str | LocalFileSystem):
        raise UsageError("--salvage writes to a mounted file system or a pipe, not to a URL")
    run = partial(decompress_file, file, place, checked_flag(overwrite, "overwrite"), salvage, allow_trailing)
    job = FileJob("decompress", file, run, runner)
    job.describe([], {"out": name_of(place), "overwrite": overwrite, "salvage": salvage})
    return job


def verify_job(
    file: Place, against: Paths | None, options: StorageOptions, allow_trailing: bool, runner: Runner
) -> FileJob:
    from shardpress.operations.single_file.reading import verify_file

    source = None if against is None else _only_place(list_sources(against), options)
    if file == source == STANDARD_STREAM:
        raise UsageError("standard input cannot be both the file and its source")
    return FileJob("verify", file, partial(verify_file, file, source, allow_trailing), runner)


def refuse(given: Given) -> None:
    if name := first_given(given):
        raise UsageError(f"only a dataset takes {name}, not a single file")


def _only_place(sources: list[PathLike], options: StorageOptions) -> Place:
    if len(sources) != 1:
        raise UsageError(f"a single file holds one source, not {len(sources)}; tar can pipe several to -")
    return place_of(sources[0], options)
