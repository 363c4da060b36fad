"""Multi-GPU compression on Dask. A name's module is imported when the name is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

from shardpress.errors import (
    CancelledError,
    ClusterError,
    CompileError,
    DamageError,
    DeviceError,
    EntryNotFoundError,
    JobNotFoundError,
    ShardpressError,
    StorageError,
    TrailingBytesError,
    UnsupportedError,
    UsageError,
)
from shardpress.version import __version__

if TYPE_CHECKING:
    from shardpress import cuda, sparse24
    from shardpress.api.calls import connect, decompress, diff, forget, get_job, open, remove, repair
    from shardpress.api.compressing import compress, submit
    from shardpress.api.dataset import Dataset
    from shardpress.api.file_reader import open_file
    from shardpress.api.job import Job
    from shardpress.codecs.batch import Batch, Output, Status
    from shardpress.codecs.codec import Codec
    from shardpress.codecs.registry import get_codec
    from shardpress.cuda.headers import include_dir
    from shardpress.formats.blob import decode, encode, inspect
    from shardpress.integrations.convert.calls import convert, verify
    from shardpress.integrations.hdf5 import from_hdf5
    from shardpress.integrations.zarr import from_zarr, submit_zarr, to_zarr

__all__ = [
    "Batch",
    "CancelledError",
    "ClusterError",
    "Codec",
    "CompileError",
    "DamageError",
    "Dataset",
    "DeviceError",
    "EntryNotFoundError",
    "Job",
    "JobNotFoundError",
    "Output",
    "ShardpressError",
    "Status",
    "StorageError",
    "TrailingBytesError",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "compress",
    "connect",
    "convert",
    "cuda",
    "decode",
    "decompress",
    "diff",
    "encode",
    "forget",
    "from_hdf5",
    "from_zarr",
    "get_codec",
    "get_job",
    "include_dir",
    "inspect",
    "open",
    "open_file",
    "remove",
    "repair",
    "sparse24",
    "submit",
    "submit_zarr",
    "to_zarr",
    "verify",
]

_NAMES_BY_MODULE = {
    "api.calls": ("connect", "decompress", "diff", "forget", "get_job", "open", "remove", "repair"),
    "api.compressing": ("compress", "submit"),
    "api.dataset": ("Dataset",),
    "api.file_reader": ("open_file",),
    "api.job": ("Job",),
    "codecs.batch": ("Batch", "Output", "Status"),
    "codecs.codec": ("Codec",),
    "codecs.registry": ("get_codec",),
    "cuda.headers": ("include_dir",),
    "formats.blob": ("decode", "encode", "inspect"),
    "integrations.convert.calls": ("convert", "verify"),
    "integrations.hdf5": ("from_hdf5",),
    "integrations.zarr": ("from_zarr", "submit_zarr", "to_zarr"),
}

if not TYPE_CHECKING:  # a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name in ("cuda", "integrations", "sparse24"):
            return import_module(f"{__name__}.{name}")
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
