"""The kernels that give a chunk a block agree with those that give it a warp.

The slow tests also take them through the whole contract on the emulator. On a GPU, the quick ones do.
"""

import bisect
import dataclasses

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.ans import STRANDED_NBYTES, Ans
from shardpress.codecs.numeric import NumericCodec
from shardpress.cuda.device import HOST
from tests.support import backends, mutation, number_samples, samples
from tests.support.backends import MULTIPROCESSORS_FOR, decode, encode
from tests.support.formats.zstd_blocks import blocks_of

LZ_CODECS = [sp.get_codec(name) for name in ("lz4", "snappy", "zstd")]
ENTROPY_CODECS = [sp.get_codec(name, level=1) for name in ("zstd", "gzip")]
NUMBER_CODECS = [
    sp.get_codec("bitpack", dtype="float32", error_bound=0.01),
    sp.get_codec("bitpack", dtype="int64", phase=3),
    sp.get_codec("cascaded", dtype="int32", level=2),
]
STRAND_NBYTES = 16 << 10


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulator", "gpu")])
def with_team(request, monkeypatch):
    """Returns the device, which from then on gives every chunk that team."""
    device = backends.device_named(request.param)
    monkeypatch.setattr(Ans, "_suits_blocks", NumericCodec._suits_blocks)
    return lambda team: monkeypatch.setattr(device, "multiprocessors", MULTIPROCESSORS_FOR[team]) or device


def name_of(codec):
    return f"{codec.name}-{getattr(codec, 'dtype', '')}"


def sizes_of(chunks):
    return [len(chunk) for chunk in chunks]


def check_both_teams(codec, with_team, chunks):
    encoded = encode(codec, with_team("warps"), chunks)
    bounds = [codec.max_encoded_size(size) for size in sizes_of(chunks)]
    assert backends.run_scattered(codec.encode_batch, with_team("blocks"), chunks, bounds) == encoded
    expected = decode(codec, HOST, encoded, sizes_of(chunks))
    assert codec.lossy or expected == chunks
    for team in ("warps", "blocks"):
        assert backends.run_scattered(codec.decode_batch, with_team(team), encoded, sizes_of(chunks)) == expected
    return encoded


@pytest.mark.parametrize("codec", NUMBER_CODECS, ids=name_of)
def test_both_teams_write_and_read_the_same_numbers(codec, with_team):
    check_both_teams(codec, with_team, number_samples.chunks_of(codec, [37_000]))


@pytest.mark.parametrize("codec", ENTROPY_CODECS, ids=name_of)
def test_both_teams_write_the_same_codes(codec, with_team):
    rng = np.random.default_rng(3)
    # Nearly all its sequences are alike, so their states shed almost nothing, and a guessed one stays wrong.
    records = np.tile(np.frombuffer(rng.bytes(1000), np.uint8), (20, 1))
    records[:, ::10] = rng.integers(256, size=(20, 100))
    stored_in_between = samples.mixed(65536) + rng.bytes(65536) + samples.text(rng, 9000)
    check_both_teams(codec, with_team, [b"", b"a", b"ab" * 99, records.tobytes(), stored_in_between])


def test_a_block_ends_its_states_at_the_edges_of_runs_and_batches(with_team):
    codec, counts = sp.get_codec("zstd", level=2), [127, 128, 129, 512, 4095, 4096, 4097]
    data = samples.shortest_matches(np.random.default_rng(4), 30_000)

    def sequences_in(nbytes):
        return blocks_of(*encode(codec, with_team("warps"), [data[:nbytes]]))[0].sequences

    sizes = [bisect.bisect_left(range(len(data)), count, key=sequences_in) for count in counts]
    frames = check_both_teams(codec, with_team, [data[:size] for size in sizes])
    assert [blocks_of(frame)[0].sequences for frame in frames] == counts


@pytest.mark.parametrize("codec", LZ_CODECS, ids=name_of)
def test_a_block_reads_long_sequences_and_dense_ones_across_its_windows(codec, with_team):
    rng = np.random.default_rng(0)
    lengths = [1, 14, 15, 60, 61, 189, 190, 191, 256, 257, 269, 270, 271, 4097, 8192, 9000]
    long_ones = b"".join(rng.bytes(literals) + bytes(rng.choice(lengths)) for literals in 2 * lengths)
    chunks = [b"", b"a", long_ones, samples.shortest_matches(rng, 30_000), samples.mixed(40_000), b"abc" * 9000]
    encoded = encode(codec, HOST, chunks)
    assert backends.run_scattered(codec.decode_batch, with_team("blocks"), encoded, sizes_of(chunks)) == chunks


@pytest.mark.parametrize("codec", LZ_CODECS, ids=name_of)
def test_both_teams_refuse_the_same_damaged_chunks(codec, with_team):
    rng, originals = np.random.default_rng(1), samples.chunks_of([300, 3000])
    chunks, capacities = mutation.damaged_chunks(rng, originals, encode(codec, HOST, originals), 150)
    results = decode(codec, with_team("blocks"), chunks, capacities)
    assert results == decode(codec, with_team("warps"), chunks, capacities)
    assert 0 < results.count(sp.Status.CORRUPT) < len(results)


@pytest.mark.parametrize("dtype", ["float8_e4m3", "bfloat16", ">float32", "float64"])
def test_the_last_row_of_floats_travels_in_the_strands(dtype, with_team):
    codec = Ans(dtype=dtype)
    codec = dataclasses.replace(codec, phase=codec._item.nbytes - 1)
    sizes = [STRANDED_NBYTES - 1, STRANDED_NBYTES, STRANDED_NBYTES + 4097]
    smooth = number_samples.SHAPES.index(number_samples.smooth)
    chunks = [number_samples.chunks_of(codec, [codec.phase + size])[smooth] for size in sizes]
    assert [chunk[1] for chunk in check_both_teams(codec, with_team, chunks)] == [1, 8, 8]


@pytest.mark.parametrize(
    ("bits", "outgrows_its_share"),
    [((8, 8, 8, 8, 7, 7, 7, 6), False), ((6, 8, 8, 7, 7, 8, 7, 8), False), ((8, 0, 0, 0, 0, 0, 0, 8), True)],
    ids=["moved up", "moved down", "written twice"],
)
def test_uneven_strands_end_up_side_by_side(bits, outgrows_its_share, with_team):
    rng = np.random.default_rng(2)
    chunk = np.concatenate([rng.integers(1 << count, size=STRAND_NBYTES, dtype=np.uint8) for count in bits]).tobytes()
    [encoded] = check_both_teams(Ans(), with_team, [chunk])
    longest_nbytes = 2 * np.frombuffer(encoded, "<u4", 8, 16).max()
    assert encoded[1] == 8 and longest_nbytes > STRAND_NBYTES
    assert (longest_nbytes > STRAND_NBYTES + 2048) == outgrows_its_share


@pytest.mark.emulator
def test_blocks_are_for_few_chunks_and_for_large_ones_of_ans(monkeypatch):
    device, launched = backends.device_named("emulator"), []
    device.multiprocessors = 2
    monkeypatch.setattr(device, "launch", lambda kernel, *_: launched.append(kernel.name))
    for name, count, nbytes in [("lz4", 16, 9), ("lz4", 17, 9), ("ans", 9, 9), ("ans", 9, STRANDED_NBYTES)]:
        chunks = backends.batch_of(device, [b"?"] * count)
        sp.get_codec(name).decode_batch(chunks, out=backends.slots_of(device, [nbytes] * count))
    assert launched == ["lz4_block_decode", "lz4_decode", "ans_decode_1", "ans_block_decode_1"]
