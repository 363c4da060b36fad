"""Blobs with the codecs for numbers, filters, bounds and auto."""

import sys

import numpy as np
import pytest

import shardpress as sp
from tests.support.arrays import field, steps

FIELD = field()
ARRAYS = {
    "float32": np.asfortranarray(FIELD.reshape(50, 100)),
    ">float64": field(dtype=">f8").view(">c16"),
    "int64": steps().astype("m8[ns]"),
    "uint8": FIELD > 0,
    None: np.ones(50, "u1,f4"),
}


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def xp(request):
    return np if request.param == "cpu" else pytest.importorskip("cupy")


@pytest.mark.parametrize("codec", ["ans", "bitpack", "cascaded"])
@pytest.mark.parametrize("dtype", ARRAYS)
def test_the_items_are_the_arrays(codec, dtype):
    blob = sp.encode(ARRAYS[dtype], codec)
    info, decoded = sp.inspect(blob), sp.decode(blob)
    assert (info.codec, info.lossy) == (sp.get_codec(codec, dtype=dtype), False)
    assert decoded.dtype == ARRAYS[dtype].dtype and decoded.tobytes() == ARRAYS[dtype].tobytes()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_floats_of_ml_dtypes(monkeypatch, caplog, name):
    array = FIELD.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    blob = sp.encode(array, "ans")
    assert sp.inspect(blob).codec == sp.get_codec("ans", dtype=name)
    assert sp.decode(blob).dtype == array.dtype and sp.decode(blob).tobytes() == array.tobytes()

    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert sp.decode(blob).dtype.kind == "V" and sp.decode(blob).tobytes() == array.tobytes()
    assert "needs the package ml_dtypes" in caplog.text


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(FIELD.tobytes(), "float32"), (FIELD.view("u1"), "float32"), (FIELD.view("u2"), "bfloat16")],
    ids=["bytes", "uint8", "uint16"],
)
def test_a_dtype_names_what_the_data_cannot(data, dtype):
    blob = sp.encode(data, "ans", dtype=dtype)
    assert sp.inspect(blob).codec.dtype == dtype and sp.decode(blob).tobytes() == FIELD.tobytes()


@pytest.mark.parametrize("options", [{"filters": ["delta", "shuffle"]}, {"codec": "auto", "prefer": "ratio"}])
def test_filters_and_auto_beat_zstd(xp, options):
    array = xp.asarray(steps(30_000))
    blob = sp.encode(array, **options)
    assert isinstance(blob, xp.ndarray) and blob.size < 0.7 * sp.encode(array, "zstd").size
    assert bool((sp.decode(blob) == array).all()) and not sp.inspect(blob).lossy
    assert "filters" not in options or sp.inspect(blob).filters == ("delta", "shuffle")


def test_auto_finds_the_items_in_a_buffer(xp):
    buffer = xp.asarray(np.frombuffer(b"odd" + steps(30_000).tobytes(), np.uint8))
    assert sp.encode(buffer, "auto").size < 1.1 * sp.encode(steps(30_000), "auto").size


def test_auto_takes_an_empty_array():
    assert sp.decode(sp.encode(FIELD[:0], "auto")).shape == (0,)


@pytest.mark.parametrize("options", [{"error_bound": 0.01}, {"codec": sp.get_codec("bitpack", error_bound=0.01)}])
def test_a_bound(xp, options):
    array = xp.asarray(FIELD)
    blob = sp.encode(array, **options)
    assert sp.inspect(blob).lossy and sp.inspect(blob).codec.error_bound == 0.01
    assert 0 < float(abs(sp.decode(blob).astype("f8") - array.astype("f8")).max()) <= 0.01


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize("view", [bytes, "u1", "i4", "c8", "f4,f4", "V4"])
def test_a_bound_is_for_arrays_of_real_floats(view, dtype):
    data = FIELD.tobytes() if view is bytes else FIELD.view(view)
    with pytest.raises(sp.UsageError, match=r"real floats|contradicts"):
        sp.encode(data, sp.get_codec("bitpack", dtype=dtype, error_bound=0.01))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (FIELD, {"codec": "ans", "dtype": "float16"}, "contradicts the array"),
        (field(dtype="f2"), {"codec": "ans", "dtype": "bfloat16"}, "contradicts the array"),
        (b"bytes", {"filters": "shuffle"}, "filters need a dtype"),
        (ARRAYS[None], {"filters": "shuffle"}, "filters need a dtype"),
    ],
)
def test_what_makes_no_sense_is_refused(data, options, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.encode(data, **options)
