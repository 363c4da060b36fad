"""The kernel that compares an array with its original gives NumPy's largest error, or doubts the array."""

import numpy as np
import pytest

from shardpress.arrays.view import View
from shardpress.codecs.primitives.deviation import deviation
from tests.conftest import BACKENDS
from tests.support.backends import device_named


@pytest.fixture(params=BACKENDS[1:])
def measured(request):
    device = device_named(request.param)

    def measure(before, after, bound=0.0, share=0.0, fill_values=()):
        views = (View.packed(device, device.from_host(a.view("u1")), a.shape, a.dtype) for a in (before, after))
        with device.activate():
            return deviation(*views, bound, share, fill_values)

    return measure


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("count", [0, 1, 1025, 40_000])
def test_it_finds_the_largest_error(dtype, count, measured):
    rng = np.random.default_rng(count)
    before = rng.normal(size=count).astype(dtype)
    after = before + rng.uniform(-0.1, 0.1, count).astype(dtype)
    before[5::7] = after[5::7] = np.nan
    largest = np.nanmax(abs(after.astype("f8") - before), initial=0)
    assert measured(before, after, largest) == largest
    assert not count or measured(before, after, np.nextafter(largest, 0)) is None


@pytest.mark.parametrize(
    ("old", "new"), [(1, np.nan), (np.nan, 1), (np.inf, 1), (np.inf, -np.inf), (5, 5.01), (5.01, 5), (100, 102)]
)
def test_it_doubts_a_lost_or_made_up_special_value(old, new, measured):
    before, after = np.full((2, 3000), 100, "f4")
    after[0] = 100.5
    assert measured(before, after, 0.1, 0.01, [5.0]) == 0.5
    before[-1], after[-1] = old, new
    assert measured(before, after, 0.1, 0.01, [5.0]) is None


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "i8"])
@pytest.mark.parametrize("count", [8, 1001])
def test_without_a_bound_every_bit_counts(dtype, count, measured):
    before, after = np.zeros((2, count), dtype)
    assert measured(before, after) == 0
    after.view("u1")[-1] = 0x80  # a float's sign
    assert measured(before, after) is None
