"""Lossy `bitpack` keeps every value within its bound, and every back end decodes it to the same bits."""

import math
from fractions import Fraction

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.cuda.device import HOST
from tests.support import number_samples
from tests.support.backends import decode, encode
from tests.support.number_samples import as_bytes, bits_of, values_of

FLOATS = ["float16", "bfloat16", "float32", "float64", ">float32"]
BOUNDS = [{"error_bound": bound} for bound in (5e-324, 1e-37, 1e-7, 0.001, 0.25, 0.3, 7000.0, 3e38, 1.7e308)]
BOUNDS += [{"relative_error": share} for share in (1e-30, 1e-7, 2**-8, 0.01, 0.49, 0.999)]


def lossy_trip(codec, device, chunks):
    """The encoded chunks, and what they decode to."""
    encoded, sizes = encode(codec, device, chunks), [len(chunk) for chunk in chunks]
    decoded = decode(codec, device, encoded, sizes)
    assert decoded == decode(codec, HOST, encoded, sizes)
    assert [len(chunk) for chunk in decoded] == sizes
    return encoded, decoded


def assert_within_bound(codec, original, decoded):
    item = ITEM_TYPES[codec.dtype]
    changed = np.frombuffer(original, f"V{item.nbytes}") != np.frombuffer(decoded, f"V{item.nbytes}")
    before, after = values_of(item, original)[changed], values_of(item, decoded)[changed]
    assert np.isfinite(before).all() and np.isfinite(after).all()
    limits = np.abs(before) * (codec.relative_error or 0) + (codec.error_bound or 0)
    for index in np.flatnonzero(np.abs(after - before) >= limits * 0.999999):  # where rounding could hide a fault
        old, new = Fraction(float(before[index])), Fraction(float(after[index]))
        assert abs(new - old) <= abs(old) * Fraction(codec.relative_error or 0) + Fraction(codec.error_bound or 0)


def near_half_steps(rng, item, bound, count):
    """Within a few units in the last place of where rounding goes either way."""
    with np.errstate(over="ignore"):
        halves = bits_of(item, (2 * rng.integers(-40, 40, count) + 1.0) * bound)
    return halves + rng.integers(-2, 3, count).astype(halves.dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bound", BOUNDS, ids=lambda bound: "{}={:g}".format(*next(iter(bound.items()))))
def test_every_value_is_within_the_bound(dtype, bound, backend):
    codec, item = sp.get_codec("bitpack", dtype=dtype, **bound), ITEM_TYPES[dtype]
    halves = near_half_steps(np.random.default_rng(0), item, codec.error_bound or 1, 1000)
    chunks = [*number_samples.chunks_of(codec, [777 * item.nbytes]), as_bytes(item, halves)]
    for original, decoded in zip(chunks, lossy_trip(codec, backend, chunks)[1], strict=True):
        assert_within_bound(codec, original, decoded)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("bound", [{"error_bound": 0.3}, {"error_bound": 100}, {"relative_error": 0.05}])
def test_every_one_of_the_16_bit_floats(dtype, bound, backend):
    """Each lies among zeros, so that no chunk is left exact for its many exceptions."""
    codec = sp.get_codec("bitpack", dtype=dtype, **bound)
    values = np.zeros((1 << 16, 20), np.uint16)
    values[:, 0] = np.random.default_rng(0).permutation(1 << 16)
    [decoded] = lossy_trip(codec, backend, [values.tobytes()])[1]
    assert decoded != values.tobytes()
    assert_within_bound(codec, values.tobytes(), decoded)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bound", [{"error_bound": 40.0}, {"relative_error": 0.2}])
def test_special_and_fill_values_are_exact_among_values_that_move(dtype, bound, backend):
    item, rng = ITEM_TYPES[dtype], np.random.default_rng(1)
    codec = sp.get_codec("bitpack", dtype=dtype, fill_value=-77.5, **bound)
    customary = [-99, 99] if item.nbytes == 2 else [-999, -9999, 1e20, 9.969209968386869e36, -99.9]
    specials = number_samples.special_bits(item).reshape(2, -1)[:, 4:].ravel()  # the largest, infinities and NaNs
    kept = np.concatenate([bits_of(item, [-77.5, *customary]), specials])
    bits, places = number_samples.smooth(rng, item, 3000), rng.choice(3000, kept.size, replace=False)
    bits[places] = kept
    original = as_bytes(item, bits)
    [decoded] = lossy_trip(codec, backend, [original])[1]
    is_same = np.frombuffer(original, f"V{item.nbytes}") == np.frombuffer(decoded, f"V{item.nbytes}")
    assert is_same[places].all() and is_same.mean() < 0.2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fill", [0, -16])
@pytest.mark.parametrize("bound", [{"error_bound": 1.0}, {"relative_error": 0.07}])
def test_no_other_value_becomes_the_given_fill_value(dtype, fill, bound, backend):
    item, codec = ITEM_TYPES[dtype], sp.get_codec("bitpack", dtype=dtype, fill_value=fill, **bound)
    original = as_bytes(item, bits_of(item, np.append(np.linspace(-40, 40, 4000), [fill] * 9)))
    [decoded] = lossy_trip(codec, backend, [original])[1]
    before, after = values_of(item, original), values_of(item, decoded)
    assert np.array_equal(after == fill, before == fill) and (before != after).mean() > 0.5
    assert_within_bound(codec, original, decoded)


def test_the_bytes_around_the_items_are_exact(backend):
    codec, items = sp.get_codec("bitpack", dtype="float64", phase=5, error_bound=0.5), np.linspace(0, 9, 900).tobytes()
    [decoded] = lossy_trip(codec, backend, [b"start" + items + b"end"])[1]
    assert (decoded[:5], decoded[-3:]) == (b"start", b"end") and decoded[5:-3] != items
    assert_within_bound(codec, items, decoded[5:-3])


def test_a_wider_bound_gives_less_and_one_too_narrow_costs_nothing(backend):
    chunk = number_samples.smooth(np.random.default_rng(2), ITEM_TYPES["float32"], 16384).tobytes()
    codecs = [sp.get_codec("bitpack", dtype="float32", error_bound=bound) for bound in (1, 0.01, 1e-4, 1e-12, None)]
    *lossy, too_narrow, exact = (len(encode(codec, backend, [chunk])[0]) for codec in codecs)
    assert lossy == sorted(lossy) and lossy[0] < exact / 8 and lossy[-1] < too_narrow <= exact


def test_a_masked_field_pays_little_for_its_mask(backend):
    field = number_samples.smooth(np.random.default_rng(3), ITEM_TYPES["float32"], 16384).view(np.float32)
    masked = np.where(np.arange(16384) % 300 < 120, np.float32(1e20), field)
    codec = sp.get_codec("bitpack", dtype="float32", error_bound=0.01)
    whole, with_mask = map(len, lossy_trip(codec, backend, [field.tobytes(), masked.tobytes()])[0])
    assert with_mask < whole


@pytest.mark.parametrize("name", ["error_bound", "relative_error"])
@pytest.mark.parametrize("value", [0, -0.1, math.nan, math.inf, "0.1", True])
def test_a_bound_that_means_nothing_is_refused(name, value):
    with pytest.raises(sp.UsageError, match=f"{name} must be a number"):
        sp.get_codec("bitpack", dtype="float32", **{name: value})


@pytest.mark.parametrize("dtype", ["int32", "uint8", "float8_e4m3"])
def test_a_bound_is_refused_for_other_types(dtype):
    with pytest.raises(sp.UsageError, match=f"not to {dtype}"):
        sp.get_codec("bitpack", dtype=dtype, error_bound=1)


def test_a_bound_is_refused_for_untyped_bytes(backend):
    with pytest.raises(sp.UsageError, match="untyped bytes"):
        encode(sp.get_codec("bitpack", error_bound=1), backend, [b"abcd"])
