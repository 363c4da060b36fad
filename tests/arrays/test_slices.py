"""Reading part of an array, against NumPy's own indexing."""

import dask.array as da
import numpy as np
import pytest

import shardpress as sp
from tests.support.arrays import SMALL, bits_of, noise
from tests.support.lanes import counting_decoded_chunks

ARRAY = noise((13, 40, 21), "S5")
SOURCES = {
    "C": ARRAY,
    "Fortran": np.asfortranarray(ARRAY),
    "ragged blocks": da.from_array(ARRAY, ((6, 0, 7), (1, 30, 9), (20, 1))),
}


def random_index(rng, shape):
    def key(length):
        start, stop = (None if rng.random() < 0.3 else int(rng.integers(-length - 2, length + 2)) for _ in range(2))
        return (
            rng.integers(-length, length) if rng.random() < 0.3 else slice(start, stop, rng.choice([1, 1, -1, 3, -7]))
        )

    keys = list(map(key, shape))
    for extra in (Ellipsis, None):
        if rng.random() < 0.3:
            place = rng.integers(len(keys))
            keys[place : place + (extra is Ellipsis)] = [extra]
    return tuple(keys)


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_random_indices(source):
    stored, rng = sp.compress(source, "ds", codec="lz4", **SMALL)["data"], np.random.default_rng(0)
    assert (stored.shape, stored.dtype, stored.ndim, stored.size, len(stored)) == (ARRAY.shape, "S5", 3, ARRAY.size, 13)
    for index in [(), 5, slice(None, None, 10**30), *(random_index(rng, ARRAY.shape) for _ in range(300))]:
        found = stored[index]
        assert type(found) is type(ARRAY[index]) and bits_of(found) == bits_of(ARRAY[index]), index


@pytest.mark.parametrize(
    ("chunks", "index", "decoded_chunks"),
    [
        (None, np.s_[10:12, 5], 2),
        (None, np.s_[::16], 4 * 4),
        (None, np.s_[:, 300], 64),
        (None, np.s_[5:5], 0),
        ((16, 128), np.s_[10:20, 300], 10),
    ],
)
def test_only_the_chunks_that_are_needed_are_decoded(monkeypatch, chunks, index, decoded_chunks):
    array = noise((64, 512), "i8")
    dataset = sp.compress(da.from_array(array, chunks) if chunks else array, "ds", **SMALL)
    decoded = counting_decoded_chunks(monkeypatch)
    assert bits_of(dataset["data"][index]) == bits_of(array[index]) and sum(decoded) == decoded_chunks


def test_bad_indices():
    stored = sp.compress(ARRAY, "ds")["data"]
    for index in (13, -14, (0, 0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            stored[index]
    for index in ([1, 2], True, 1.5, "a", np.array([1])):
        with pytest.raises(sp.UsageError, match="takes integers, slices"):
            stored[index]
