"""Arrays and their files, and what a dataset made of them."""

import io

import numpy as np

import shardpress as sp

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
