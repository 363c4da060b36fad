"""Seeded arrays and grids of chunks, for the stock writers of Zarr and HDF5."""

import math

import numpy as np

NUMBERS = ["u1", "i1", "<i2", ">u2", "<i4", ">i4", "<u8", ">i8", "<f2", "<f4", ">f4", "<f8", ">f8"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def grid(random, items=3000):
    """Return a shape and that of its chunks, which seldom divide it."""
    axes = random.integers(1, 4)
    shape = tuple(random.integers(1, 2 * items ** (1 / axes), axes).tolist())
    return shape, tuple(int(random.integers(-(-length // 3), length + 1)) for length in shape)


def values(random, shape, dtype):
    """A walk with a stretch of noise, so that some chunks or blocks do not shrink."""
    count, dtype = math.prod(shape), np.dtype(dtype)
    walk = np.abs(random.normal(size=count).cumsum()).round(1).astype(dtype)
    start, end = np.sort(random.integers(count + 1, size=2))
    if dtype.kind in "iu":
        walk[start:end] = np.frombuffer(random.bytes((end - start) * dtype.itemsize), dtype)
    else:
        walk[start:end] = random.normal(size=end - start)
    return walk.reshape(shape)


def box(random, shape):
    """Return slices of the whole shape, or of a part."""
    if random.random() < 0.6:
        return tuple(slice(None) for _ in shape)
    return tuple(slice(start := random.integers(length), random.integers(start, length) + 1) for length in shape)


def assert_same_bits(ours, theirs):
    ours, theirs = ours.get() if hasattr(ours, "get") else ours, np.asarray(theirs)
    native = theirs.dtype.newbyteorder("=")
    assert (ours.shape, ours.dtype.newbyteorder("=")) == (theirs.shape, native)
    assert ours.astype(native).tobytes() == theirs.astype(native).tobytes()
