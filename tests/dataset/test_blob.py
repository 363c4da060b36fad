import dataclasses

import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.index import Index, measure_index
from tests.support import samples

GRID = np.arange(24_000, dtype=np.float32).reshape(20, 30, 40) // 7
ARRAYS = {
    "C": GRID,
    "Fortran": np.asfortranarray(GRID),
    "strided": GRID[::2, 3:, ::-1],
    "empty": GRID[:0],
    "scalar": np.float64(-0.0),
    "big-endian": GRID.astype(">i8"),
    "dates": np.arange(9).astype("M8[ms]"),
    "text": np.array(["a", "bcd"]),
    "records": np.ones(5, np.dtype([("id", "u1"), ("xy", "<f4", (2,)), ("in", [("z", "?")])], align=True)),
    "several batches": np.frombuffer(samples.mixed(9_000_000), np.uint8),
}


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_round_trip(array, codec):
    blob = sp.encode(array, codec)
    assert (blob.dtype, blob.ndim) == (np.uint8, 1)
    info, decoded = sp.inspect(blob), sp.decode(blob.tobytes())
    assert (decoded.dtype, decoded.shape) == (info.dtype, info.shape) == (array.dtype, array.shape)
    assert np.array_equal(decoded, array) and decoded.flags.writeable
    assert (info.codec, info.size, info.stored_size) == (sp.get_codec(codec), array.nbytes, blob.size)


def test_bytes_come_back_as_uint8():
    assert sp.decode(sp.encode(b"abc" * 999, chunk_size=256)).tobytes() == b"abc" * 999


@pytest.mark.parametrize("order", ["C", "F"])
def test_out(order):
    array = np.asarray(GRID, order=order)
    blob, out = sp.encode(array), np.zeros_like(array)
    assert sp.decode(blob, out=out) is out and np.array_equal(out, GRID)
    for other in (np.zeros_like(out, order="F" if order == "C" else "C"), np.zeros((20, 60, 40), "f4")[:, ::-2]):
        assert np.array_equal(sp.decode(blob, out=other), GRID)
    for wrong in (out.astype(np.int32), out[1:], np.broadcast_to(out[0], out.shape), bytearray(9)):
        with pytest.raises(sp.UsageError, match="out must be"):
            sp.decode(blob, out=wrong)


def test_out_may_be_a_subclass_that_stays_two_dimensional():
    out = np.zeros((30, 40), np.float32).view(np.matrix)
    assert np.array_equal(sp.decode(sp.encode(GRID[3]), out=out), GRID[3])


def test_every_cut_and_flipped_bit_is_an_error():
    blob = sp.encode(samples.mixed(600), chunk_size=256)
    for at in range(blob.size):
        flipped = blob.copy()
        flipped[at] ^= 1 << at % 8
        for damaged in (blob[:at], flipped):
            with pytest.raises(sp.DamageError):
                sp.decode(damaged)


@pytest.mark.parametrize(
    "lie",
    [{"dtype": "O"}, {"dtype": [["a", "O"]]}, {"dtype": 5}, {"dtype": "(,"}, {"shape": [1 << 70]}, {"shape": [-1, -1]}],
)
def test_a_forged_description_is_refused(lie):
    blob = sp.encode(np.zeros(1, np.int64)).tobytes()
    index = Index.from_bytes(blob[: measure_index(blob)])
    forged = dataclasses.replace(index, subject=index.subject | lie).to_bytes() + blob[measure_index(blob) :]
    with pytest.raises(sp.DamageError):
        sp.decode(forged)


@pytest.mark.parametrize("value", ["text", [1, 2], np.array([{}]), np.ma.masked_array([1], [True])])
def test_what_has_no_plain_bytes_is_refused(value):
    with pytest.raises(sp.UsageError):
        sp.encode(value)
