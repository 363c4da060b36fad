"""Fields to store within a bound, and the check of that bound."""

import numpy as np

FILL = -777.25


def field(shape, dtype="f4", seed=0):
    """Smooth waves and a little noise, from about -10 to 10."""
    rng = np.random.default_rng(seed)
    phase = sum(axis * rng.uniform(0.03, 0.2) for axis in np.indices(shape, sparse=True))
    return np.asarray(10 * np.sin(phase) + rng.normal(0, 0.003, shape)).astype(dtype)


def with_holes(values):
    """NaN, infinities, a fill value, and values that lie near enough to be rounded to that."""
    flat = values.copy().reshape(-1)
    for start, value in enumerate([np.nan, np.inf, -np.inf, FILL, FILL + 0.001, FILL - 0.001]):
        flat[7 * start + 3 :: 211] = value
    return flat.reshape(values.shape)


def assert_within(found, original, bound, fill=None):
    found, original = np.asarray(found), np.asarray(original)
    is_data = np.isfinite(original)
    assert found.shape == original.shape and found.dtype.newbyteorder("=") == original.dtype.newbyteorder("=")
    assert np.array_equal(found[~is_data], original[~is_data], equal_nan=True)
    assert (abs(found[is_data].astype("f8") - original[is_data]) <= np.broadcast_to(bound, found.shape)[is_data]).all()
    assert fill is None or np.array_equal(found == fill, original == fill)
