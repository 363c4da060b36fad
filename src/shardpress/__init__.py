"""Multi-GPU compression on Dask. Importing it touches neither CUDA nor Dask."""

from shardpress import cuda, sparse24
from shardpress.codecs.batch import Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.registry import get_codec
from shardpress.cuda.headers import include_dir
from shardpress.dataset.blob import decode, encode, inspect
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
from shardpress.integrations.zarr import from_zarr, to_zarr
from shardpress.service.api import compress, connect, decompress, get_job, open, repair, submit, verify
from shardpress.service.dataset import Dataset
from shardpress.service.job import Job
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
    "to_zarr",
    "verify",
]
