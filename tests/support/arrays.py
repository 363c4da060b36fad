"""Arrays and their files, and what a dataset made of them."""

import dataclasses
import io
import math

import ml_dtypes
import numpy as np

import shardpress as sp
from shardpress.arrays.interchange import view_of

SMALL = {"chunk_size": 1024, "shard_size": 8192, "device": "cpu"}


def field(count=5000, dtype="<f4", seed=0):
    """A smooth curve with noise in its low bits."""
    return (20 * np.sin(np.arange(count) / 90) + np.random.default_rng(seed).normal(0, 0.02, count)).astype(dtype)


def steps(count=5000, dtype="<i8", seed=0):
    return np.random.default_rng(seed).integers(0, 7, count).cumsum().astype(dtype)


def as_npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def load(dataset, name):
    return np.load(io.BytesIO(dataset.read(name)))


def sizes_by_dtype(dataset, lossy=False):
    """The bytes of the shards that are lossy, or are not, by the type of their items."""
    info, sizes = dataset.info(), {}
    for recipe, total in zip(info["recipes"], info["recipe_totals"], strict=True):
        if sp.get_codec(recipe["codec"]["name"], **recipe["codec"]["options"]).lossy == lossy:
            dtype = [*recipe["filters"], recipe["codec"]][0]["options"].get("dtype")
            sizes[dtype] = sizes.get(dtype, 0) + total["size"]
    return sizes


def noise(shape, dtype, seed=0):
    """Every bit pattern, in padding too."""
    dtype = np.dtype(dtype)
    data = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 256, math.prod(shape) * dtype.itemsize)
    return data.astype(np.uint8).view(dtype).reshape(shape)


def bits_of(array):
    """NumPy copies a record field by field, and so leaves its padding out."""
    array = np.asarray(array)
    return array.dtype, array.shape, array.view(f"V{array.dtype.itemsize}").tobytes()


GRID = noise((12, 15, 20), "<f4")
RECORD = np.dtype([("when", ">M8[ms]"), ("id", "u1"), ("xy", "<f4", (2,)), ("größe", [("日", "?")])], align=True)
AWKWARD = {
    "C": GRID,
    "Fortran": np.asfortranarray(GRID),
    "transposed": GRID.transpose(1, 0, 2),
    "strided": GRID[::2, 3:, 1::3],
    "reversed": GRID[::-1, :, ::-1],
    "broadcast": np.broadcast_to(GRID[0, :, :1], (9, 15, 40)),
    "unaligned": np.frombuffer(GRID.tobytes(), "<f8", 700, 3)[::2],
    "zero-size": GRID[:, :0],
    "0-d": np.array(-0.0),
    "big-endian": noise((50, 30), ">i8"),
    "records": noise((40, 30), RECORD)[:, ::2],
    "dates": noise((900,), "M8[ns]"),
    "bool": noise((70, 70), "?").T,
    "complex": noise((30, 30), "c16")[::-1],
    "bytes": noise((800,), "S7")[::-1],
    "text": np.array(["a", "", "größe"] * 200),
    "bfloat16": noise((60, 50), ml_dtypes.bfloat16)[:, 1:],
    "fp8": noise((3000,), ml_dtypes.float8_e5m2),
}


def moved_to(device, array):
    """The same strided bytes in a device's memory."""
    view = view_of(array)
    return dataclasses.replace(view, device=device, memory=device.from_host(view.memory), is_writable=True)


def fetched(view):
    return np.ndarray(view.shape, view.dtype, view.device.to_host(view.memory), view.offset, view.strides)


def described(value):
    """Equal only for equal types, keys, order, bits and attributes of dicts."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), bits_of(value)
    if isinstance(value, dict):
        return type(value), described([*value.items()]), described([*getattr(value, "__dict__", {}).items()])
    return type(value), [*map(described, value)] if isinstance(value, list | tuple) else repr(value)
