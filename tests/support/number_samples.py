"""Seeded arrays of the shapes that the codecs for numbers meet, and of those that break them.

Each shape gives the items' bits, as unsigned integers.
"""

import numpy as np

from shardpress.codecs.numeric.item_types import Kind, parse_item_type


def unsigned(item):
    return np.dtype(f"u{item.nbytes}")


def bits_of(item, values):
    """Those numbers as that type, cut short where NumPy does not have it."""
    if not item.is_float:
        return np.asarray(values).astype(np.int64).astype(unsigned(item))
    wider = 4 if item.kind == Kind.BFLOAT else max(item.nbytes, 2)
    with np.errstate(over="ignore"):
        bits = np.asarray(values).astype(f"f{wider}").view(f"u{wider}")
    return (bits >> 8 * (wider - item.nbytes)).astype(unsigned(item))


def values_of(item, data):
    """Floats of 16 bits and more, in a type that holds their differences."""
    bits = np.frombuffer(data, unsigned(item).newbyteorder(">" if item.is_big_endian else "<")).astype(unsigned(item))
    floats = (bits.astype(np.uint32) << 16).view("f4") if item.kind == Kind.BFLOAT else bits.view(f"f{item.nbytes}")
    with np.errstate(invalid="ignore"):
        return floats.astype(np.longdouble)


def noise(rng, item, count):
    return np.frombuffer(rng.bytes(count * item.nbytes), unsigned(item)).copy()


def constant(rng, item, count):
    return np.resize(noise(rng, item, 1), count)


def alternating(rng, item, count):
    return np.resize(noise(rng, item, 2), count)


def special_bits(item):
    """The integers' extremes, and zeros, denormals, the largest floats, infinities and NaNs with payloads."""
    sign, least_normal = 1 << 8 * item.nbytes - 1, 1 << item.mantissa_bits
    infinity = sign - least_normal
    magnitudes = [0, 1, least_normal - 1, least_normal, infinity - 1, infinity, (infinity + 1) % sign, sign - 1]
    return np.array([*magnitudes, *(sign + magnitude for magnitude in magnitudes)], unsigned(item))


def extremes(rng, item, count):
    return rng.choice(special_bits(item), count)


def smooth(rng, item, count):
    return bits_of(item, 90 * np.sin(np.arange(count) / 70 + rng.random()) + rng.normal(0, 0.3, count))


def smooth_with_specials(rng, item, count):
    return np.where(rng.random(count) < 0.02, extremes(rng, item, count), smooth(rng, item, count))


def multiples_with_outliers(rng, item, count):
    steps = np.cumsum(rng.integers(-3, 9, count)) * rng.choice([3, 60, 1000]) + 17
    return np.where(rng.random(count) < 0.01, noise(rng, item, count), bits_of(item, steps))


def categories(rng, item, count):
    return rng.choice(noise(rng, item, rng.choice([3, 40, 256, 257])), count)


def runs(rng, item, count):
    lengths = rng.geometric(rng.choice([0.4, 0.05, 0.002]), count)
    shape = rng.choice([noise, smooth_with_specials, categories, prices])
    return shape(rng, item, count)[np.searchsorted(np.cumsum(lengths), np.arange(count), side="right")]


def prices(rng, item, count):
    cents = rng.integers(-200, 3000, count) * 5
    return bits_of(item, np.where(rng.random(count) < 0.01, rng.random(count), cents / 100))


def widened(rng, item, count):
    """Low bits that are nearly always 0."""
    bits = bits_of(item, rng.normal(0, 50, count))
    return np.where(rng.random(count) < 0.002, bits, bits >> 4 * item.nbytes << 4 * item.nbytes)


def sparse(rng, item, count):
    return np.where(rng.random(count) < 0.01, noise(rng, item, count), 0).astype(unsigned(item))


SHAPES = (
    *(noise, constant, alternating, extremes, smooth, smooth_with_specials),
    *(multiples_with_outliers, categories, runs, prices, widened, sparse),
)


def as_bytes(item, bits):
    assert bits.dtype == unsigned(item)
    return (bits.byteswap() if item.is_big_endian else bits).tobytes()


def chunks_of(codec, sizes, seed=0):
    """Every shape at every size in bytes, for the codec's dtype and phase."""
    rng, item = np.random.default_rng(seed), parse_item_type(codec.dtype or "uint8")
    return [
        (rng.bytes(codec.phase) + as_bytes(item, shape(rng, item, size // item.nbytes + 1)))[:size]
        for size in sizes
        for shape in SHAPES
    ]
