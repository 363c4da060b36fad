"""Choices of the match finder that show only in the ratio."""

import numpy as np
import pytest

import shardpress as sp
from tests.support.backends import decode, device_named, encode


@pytest.fixture
def size_of(backend):
    if not backend.runs_kernels:
        pytest.skip("the CPU's libraries make their own choices")

    def size_of(chunk, name, level):
        codec = sp.get_codec(name, level=level)
        encoded = encode(codec, backend, [chunk])
        assert decode(codec, device_named("cpu"), encoded, [len(chunk)]) == [chunk]
        return len(encoded[0])

    return size_of


def test_matches_of_three_bytes_are_refused_where_literals_are_cheaper(size_of):
    weights = np.random.default_rng(0).normal(0, 0.1, 32768).astype("<f4").view("<u2")[1::2].tobytes()
    assert size_of(weights, "deflate", 9) < 1.004 * size_of(weights, "deflate", 3)


def test_chains_lead_to_the_nearest_like_position(size_of):
    """Each item shares its upper half with the one before it, and with every other one at a dearer distance."""
    items = np.random.default_rng(1).integers(0, 1 << 32, 8192) + (0x0102_0304 << 32)
    assert size_of(items.astype("<i8").tobytes(), "deflate", 9) < 4.96 * items.size  # 4.99 if chains skip some


def test_a_match_takes_over_the_one_before_it(size_of):
    """The first bytes of each line are found in some other line, and only its rest leads to its earlier copy."""
    rng = np.random.default_rng(2)
    lines = [b"status: " + rng.bytes(40) for _ in range(200)]
    first = b"".join(lines)
    again = b"".join(lines[number] + rng.bytes(1) for number in rng.permutation(200))
    more_nbytes = size_of(first + again, "snappy", 1) - size_of(first, "snappy", 1)
    assert more_nbytes < 6.5 * len(lines)  # 6.9 without that
