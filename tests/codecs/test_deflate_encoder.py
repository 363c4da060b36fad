"""What the Deflate encoders write, as zlib and the stock programs read it."""

import zlib

import numpy as np
import pytest

import shardpress as sp
from tests.support import samples
from tests.support.backends import encode
from tests.support.stock import through

STORED, FIXED, DYNAMIC = range(3)


def encode_checked(backend, chunks, level=3):
    streams = encode(sp.get_codec("deflate", level=level), backend, chunks)
    for chunk, stream in zip(chunks, streams, strict=True):
        inflater = zlib.decompressobj(-15)
        # In small steps, so that zlib has only its window to copy from.
        assert b"".join(inflater.decompress(stream[at : at + 64]) for at in range(0, len(stream), 64)) == chunk
        assert inflater.eof and not inflater.unused_data
    return streams


@pytest.fixture
def kernels(backend):
    return backend if backend.runs_kernels else pytest.skip("libdeflate makes its own choices")


def test_each_block_takes_its_shortest_form(kernels):
    rng = np.random.default_rng(0)
    chunks = [rng.bytes(333), rng.bytes(65535), b"", b"thirty-three bytes of plain text.", samples.text(rng, 5000)]
    streams = encode_checked(kernels, chunks)
    assert [stream[0] >> 1 & 3 for stream in streams] == [STORED, STORED, FIXED, FIXED, DYNAMIC]
    assert list(map(len, streams[:3])) == [333 + 5, 65535 + 5, 2]


def test_stored_and_coded_blocks_in_turn(backend):
    rng = np.random.default_rng(1)
    noise = [rng.bytes(65536) for _ in range(2)]
    encode_checked(backend, [noise[0] + bytes(65536) + noise[1] + rng.bytes(size) for size in range(4)], level=1)


@pytest.mark.parametrize("level", [1, 2, 3, 9])
def test_no_match_reaches_past_the_window(kernels, level):
    phrase = np.random.default_rng(2).bytes(3000)
    near, far = encode_checked(kernels, [phrase.ljust(n, b"\0") + phrase + bytes(99) for n in (32768, 32769)], level)
    assert len(near) < 4000 < 6000 < len(far)


def test_matches_of_every_length_around_the_longest(backend):
    rng = np.random.default_rng(3)
    phrases = [rng.bytes(size) for longest in (258, 516, 774) for size in range(longest - 4, longest + 5)]
    encode_checked(backend, [b"".join(rng.bytes(9) + phrase + rng.bytes(9) + phrase for phrase in phrases) + bytes(99)])


def test_counts_that_would_need_codes_past_15_bits(backend):
    counts = [1, 2]
    while sum(counts) < 40_000:
        counts.append(counts[-1] + counts[-2])
    rng = np.random.default_rng(4)
    rare = np.repeat(np.arange(len(counts) - 5), counts[:-5])
    encode_checked(backend, [rng.permutation(np.append(rare, rng.integers(128, 256, 58_000))).astype("u1").tobytes()])


def test_deep_levels_take_matches_of_three_bytes(kernels):
    chunks = [samples.shortest_matches(np.random.default_rng(5), 70_000, word_nbytes=3)]
    [usual], [deep] = (encode_checked(kernels, chunks, level) for level in (3, 4))
    assert len(deep) < 0.9 * len(usual)


def test_zlib_and_the_stock_programs_read_the_wrappers(backend):
    chunks = samples.chunks_of([0, 1, 33, 5553, 70_000], seed=6)
    assert list(map(zlib.decompress, encode(sp.get_codec("zlib"), backend, chunks))) == chunks
    members = b"".join(encode(sp.get_codec("gzip"), backend, chunks))
    assert through("gzip -d", members) == b"".join(chunks)
