"""Multi-GPU compression on Dask. Importing it touches neither CUDA nor Dask."""

from shardpress import cuda, sparse24
from shardpress.api.calls import compress, connect, decompress, get_job, open, repair, submit, verify
from shardpress.api.dataset import Dataset
from shardpress.api.job import Job
from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.registry import get_codec
from shardpress.cuda.headers import include_dir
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
    UnsupportedError,
    UsageError,
)
from shardpress.formats.blob import decode, encode, inspect
from shardpress.integrations.zarr import from_zarr, submit_zarr, to_zarr
from shardpress.version import __version__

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
    "UnsupportedError",
    "UsageError",
    "__version__",
    "compress",
    "connect",
    "cuda",
    "decode",
    "decompress",
    "encode",
    "from_zarr",
    "get_codec",
    "get_job",
    "include_dir",
    "inspect",
    "open",
    "repair",
    "sparse24",
    "submit",
    "submit_zarr",
    "to_zarr",
    "verify",
]
