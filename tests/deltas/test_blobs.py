"""`encode` and `decode` with a base."""

import ml_dtypes
import numpy as np
import pytest
import zstandard

import shardpress as sp
from tests.deltas.support import BF16, drifting


def pair(count=300_000, rate=1e-4, dtype=BF16):
    run = drifting(count, rate, dtype)
    return next(run), next(run)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def placed(request):
    """Gives an array as a PyTorch tensor in that place."""
    torch = pytest.importorskip("torch")

    def place(array):
        words = torch.from_numpy(array.view(f"i{array.itemsize}").copy())
        return words.view(getattr(torch, array.dtype.name)).to("cuda" if request.param == "gpu" else "cpu")

    return place


def bytes_of(tensor):
    return tensor.cpu().contiguous().view(pytest.importorskip("torch").uint8).numpy().tobytes()


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, BF16, "f2", "f4", "f8", "i1", "i2", "i4", "i8"], ids=str)
def test_a_delta_is_exact_and_far_smaller(placed, dtype):
    old, new = map(placed, pair(dtype=dtype, rate=1e-4 if dtype != "f8" else 1e-9))
    blob = sp.encode(new, base=old)
    assert sp.inspect(blob).needs_base and blob.size < 0.7 * sp.encode(new).size
    assert bytes_of(sp.decode(blob, base=old)) == bytes_of(new)


def test_every_bit_pattern_comes_back():
    new = np.tile(np.arange(1 << 16, dtype="u2"), 4).view("f2")
    old = (new.view("u2") + np.random.default_rng(0).integers(0, 3, new.size, "u2")).view("f2")
    assert sp.decode(blob := sp.encode(new, "ans", base=old), base=old).tobytes() == new.tobytes()
    assert sp.inspect(blob).needs_base


@pytest.mark.parametrize(("rate", "least_changed"), [(7e-7, 0.004), (1e-5, 0.04), (1e-4, 0.2), (2e-3, 0.8)])
def test_small_steps_take_under_seven_tenths_of_xor_with_zstd(rate, least_changed):
    old, new = pair(1 << 21, rate)
    xor = old.view("u2") ^ new.view("u2")
    assert least_changed < np.count_nonzero(xor) / xor.size < 2 * least_changed
    assert sp.encode(new, base=old).size < 0.7 * len(zstandard.compress(xor.tobytes(), 3))


@pytest.mark.parametrize("codec", [None, "zstd", "ans"])
def test_it_is_never_larger_than_without_a_base(placed, codec):
    old, near = pair(dtype="f4")
    rng = np.random.default_rng(0)
    others = [near, np.zeros_like(old), rng.permutation(old), near.astype(BF16).astype("f4"), np.tile(near[:500], 600)]
    for new, base in [*((new, old) for new in others), (near[:3], old[:3]), (old[:1], old[:1]), (old[:0], old[:0])]:
        blob = sp.encode(placed(new), codec, base=placed(base))
        assert blob.size <= sp.encode(placed(new), codec).size
        assert sp.decode(blob, base=placed(base)).cpu().numpy().tobytes() == new.tobytes()


def test_a_wrong_base_is_refused_before_anything_is_written(placed):
    old, new = pair()
    blob, wrong = sp.encode(placed(new), base=placed(old)), old.copy()
    wrong.view("u2")[-1] ^= 1
    with pytest.raises(sp.UsageError, match="its checksum differs"):
        sp.decode(blob, out := placed(wrong), base=out)
    assert bytes_of(out) == wrong.tobytes()
    with pytest.raises(sp.UsageError, match="is a delta"):
        sp.decode(blob)


def test_the_base_can_be_updated_in_place(placed):
    old, new = (placed(array) for array in pair(6_000_000))
    assert sp.decode(sp.encode(new, base=old), old, base=old) is old
    assert bytes_of(old) == bytes_of(new)


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("options", [{}, {"codec": "cascaded"}, {"codec": "ans", "chunk_size": 1000}], ids=str)
def test_work_in_place_gives_the_same_bytes_and_leaves_its_input_alone(placed, monkeypatch, options, skew):
    arrays = [array[skew:] for array in pair(2_500_001, dtype="f4")]
    old, new = (placed(array)[skew:] for array in pair(2_500_001, dtype="f4"))
    calls = [options, options | {"base": old}, {"error_bound": 1e-3}, {"filters": ["shuffle"]}]
    expected = [sp.encode(new, **own) for own in calls]
    decoded = [bytes_of(sp.decode(blob, base=old)) for blob in expected]
    monkeypatch.setattr("shardpress.engine.pipeline.LEAST_IN_PLACE_NBYTES", 1)
    assert [sp.encode(new, **own).tobytes() for own in calls] == [blob.tobytes() for blob in expected]
    assert [bytes_of(sp.decode(blob, base=old)) for blob in expected] == decoded
    assert [bytes_of(old), bytes_of(new), decoded[1]] == [array.tobytes() for array in (*arrays, arrays[1])]


def test_strides_and_order_do_not_matter():
    old, new = (array.reshape(600, 500) for array in pair(dtype="f4"))
    blob = sp.encode(np.asfortranarray(new), base=old)
    assert sp.inspect(blob).needs_base
    for base in (old, np.asfortranarray(old), np.repeat(old, 2, 1)[:, ::2]):
        assert np.array_equal(sp.decode(blob, base=base), new)


def test_bytes_and_other_dtypes_take_a_base():
    old, new = pair(30_001, 1e-6, "f4")
    for view in (lambda own: own.tobytes()[:-1], lambda own: own[1:].view("c8"), lambda own: own[1:].view("f4,f4")):
        blob = sp.encode(view(new), base=view(old))
        assert sp.inspect(blob).needs_base
        assert sp.decode(blob, base=view(old)).tobytes() == np.asarray(view(new)).tobytes()
    typed, bare = (sp.encode(new.tobytes(), "auto", base=old.tobytes(), dtype=dtype) for dtype in ("f4", None))
    assert typed.size < bare.size and sp.decode(typed, base=old.tobytes()).tobytes() == new.tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": np.zeros(9, "f4")}, r"must be float32 of shape \(10,\), not float32 of shape \(9,\)"),
        ({"base": np.zeros(10, "i4")}, "not int32"),
        ({"base": "old"}, "not str"),
        ({"base": np.zeros(10, "f4"), "error_bound": 0.1}, "either a base or an error bound"),
        ({"codec": "delta"}, "unknown codec"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.encode(np.zeros(10, "f4"), **options)


def test_any_damaged_byte_is_damage_and_not_a_wrong_base():
    old, new = pair(3000)
    blob = sp.encode(new, base=old)
    assert sp.inspect(blob).needs_base
    for at in range(blob.size):
        (damaged := blob.copy())[at] ^= 1 << at % 8
        with pytest.raises(sp.DamageError):
            sp.decode(damaged, base=old)


def test_an_array_gets_auto_unless_its_options_are_for_zstd():
    weights = pair()[0]
    assert sp.encode(weights).tobytes() == sp.encode(weights, "auto").tobytes()
    blobs = [sp.encode(weights, level=1), sp.encode(weights, filters="shuffle"), sp.encode(weights.tobytes())]
    assert [sp.inspect(blob).codec.name for blob in blobs] == ["zstd"] * 3
