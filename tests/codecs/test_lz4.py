"""LZ4 against things that share no code with it: the format's rules, liblz4, other tools' streams and nvCOMP."""

import cramjam
import numpy as np
import pytest

import shardpress as sp
from tests.support import mutation, samples
from tests.support.backends import decode, encode
from tests.support.stock import through, vectors_of

LZ4 = sp.get_codec("lz4")


def sequences_of(block):
    """(literals, distance, match length), straight from the format's description. Raises IndexError at a cut."""
    at = 0

    def length(nibble):
        nonlocal at
        more = 255 if nibble == 15 else 0
        while more == 255:
            more, at = block[at], at + 1
            nibble += more
        return nibble

    while True:
        token, at = block[at], at + 1
        literal_nbytes = length(token >> 4)
        literals, at = block[at : at + literal_nbytes], at + literal_nbytes
        if at == len(block):
            yield literals, None, 0
            return
        distance, at = block[at] | block[at + 1] << 8, at + 2
        yield literals, distance, length(token & 15) + 4


def reference_decode(block, capacity):
    out = bytearray()
    try:
        for literals, distance, nbytes in sequences_of(block):
            out += literals
            if len(out) + nbytes > capacity or (nbytes and not 0 < distance <= len(out)):
                return sp.Status.CORRUPT
            if nbytes:
                out += (out[-distance:] * (nbytes // distance + 1))[:nbytes]
    except IndexError:
        return sp.Status.CORRUPT
    return bytes(out)


def test_the_kernel_accepts_exactly_the_valid_blocks(backend):
    rng = np.random.default_rng(5)
    chunks, capacities = mutation.damaged_chunks(rng, *mutation.sound_chunks(LZ4, backend, rng), 1500)
    results, expected = decode(LZ4, backend, chunks, capacities), list(map(reference_decode, chunks, capacities))
    if not backend.runs_kernels:  # liblz4 also refuses late matches, and takes a distance of 0
        pairs = [pair for pair in zip(results, expected, strict=True) if sp.Status.CORRUPT not in pair]
        results, expected = zip(*pairs, strict=True)
    assert results == expected


def test_blocks_keep_the_rules_for_their_end(backend):
    chunks = samples.chunks_of([*range(12, 70), 8200, 16_390])
    for block in encode(LZ4, backend, chunks):
        *earlier, (last_literals, _, _) = sequences_of(block)
        assert not earlier or (len(last_literals) >= 5 and earlier[-1][2] + len(last_literals) >= 12)


def test_a_block_with_its_size_in_front_is_not_a_bare_block(backend):
    assert decode(LZ4, backend, [bytes(cramjam.lz4.compress_block(b"a" * 50))], [100]) == [sp.Status.CORRUPT]


@pytest.mark.parametrize("options", [{}, {"mode": "fast", "acceleration": 9}, {"compression": 12}])
def test_blocks_of_liblz4(backend, options):
    chunks = samples.chunks_of([13, 100, 100_000], seed=4)
    blocks = [bytes(cramjam.lz4.compress_block(chunk, store_size=False, **options)) for chunk in chunks]
    assert decode(LZ4, backend, blocks, list(map(len, chunks))) == chunks


def decode_frame(backend, frame):
    """Independent blocks only."""
    flags, data = frame[4], b""
    at = 7 + (8 if flags & 0x08 else 0)
    while header := int.from_bytes(frame[at : at + 4], "little"):
        payload = frame[at + 4 :][: header & 0x7FFFFFFF]
        data += payload if header >> 31 else decode(LZ4, backend, [payload], [LZ4.max_chunk_size])[0]
        at += 4 + len(payload) + (4 if flags & 0x10 else 0)
    return data


@pytest.mark.parametrize("level", ["-1", "-9", "-12"])
def test_blocks_of_the_lz4_program(backend, level):
    data = samples.mixed(300_000)
    frame = through(f"lz4 -q {level} -B4", data)
    assert decode_frame(backend, frame) == data


def test_streams_of_other_tools(backend, test_data):
    for vector in vectors_of(test_data, "lz4", "lz4block"):
        stream, is_frame = vector.path.read_bytes(), vector.format == "lz4"
        data = decode_frame(backend, stream) if is_frame else decode(LZ4, backend, [stream], [vector.size])[0]
        assert vector.is_content(data), vector.path
