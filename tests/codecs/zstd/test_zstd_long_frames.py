"""Frames that many thread blocks encode and decode. The other `zstd` tests take short ones through that decoder."""

import itertools
import lzma

import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.codecs.zstd import ChecksummedZstd, long_frames
from shardpress.cuda.device import HOST
from shardpress.sizes import KIB, MIB
from tests.support import backends, mutation, samples
from tests.support.formats.zstd_blocks import blocks_of
from tests.support.formats.zstd_cases import NO_LITERALS, TEXT, ZSTD
from tests.support.formats.zstd_random import RandomFrames, case_of
from tests.support.formats.zstd_writer import Frame, Sequence, raw_literals

BLOCK_NBYTES = 128 * KIB
UNDECIDED = sp.Status.SCRATCH_TOO_SMALL
PARSER_LEVELS = [3, 9]


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulator", "gpu")])
def device(request):
    return backends.device_named(request.param)


@pytest.fixture
def gpu():
    return backends.device_named("gpu")


@pytest.fixture
def planned(device, monkeypatch):
    """Decodes with the kernels for long frames alone, in scratch that ends with the last chunk's share."""
    monkeypatch.setattr(long_frames, "PLANNED_NBYTES", -1)

    def run(frames, capacities, share=None):
        def decode(chunks, out):
            with backends._without_pool(device):
                scratch = device.empty(len(frames) * (share or long_frames.decoding_scratch_size(max(capacities))))
            assert long_frames.decode(chunks, out, scratch)
            return out

        return backends.run_scattered(decode, device, frames, capacities)

    return run


def encode(device, chunks, level=3):
    frames = backends.encode(sp.get_codec("zstd", level=level), device, chunks)
    assert [zstandard.decompress(frame) for frame in frames] == chunks
    return frames


def far_repeats(rng, nbytes, passage_nbytes=3000):
    """Noise, zeros, and then the noise again in passages of another order."""
    noise = np.frombuffer(rng.bytes(10 * passage_nbytes), f"V{passage_nbytes}")
    return noise.tobytes() + bytes(nbytes - 2 * noise.nbytes) + rng.permutation(noise).tobytes()


def prose(rng, nbytes):
    """Phrases from so large a stock that most of their repeats lie far apart."""
    phrases = np.frombuffer(samples.text(rng, nbytes // 120 * 40), "V40")
    return rng.choice(phrases, nbytes // 40).tobytes()


@pytest.mark.parametrize("level", [1, 3, 4, 5, 9])
@pytest.mark.long
def test_a_block_matches_against_all_before_it(device, level):
    [frame] = encode(device, [far_repeats(np.random.default_rng(0), 5 * BLOCK_NBYTES)], level)
    assert 30_000 < len(frame) < 30_600


@pytest.mark.gpu
@pytest.mark.parametrize("level", PARSER_LEVELS)
def test_matches_reach_across_the_largest_chunk(gpu, level):
    [frame] = encode(gpu, [far_repeats(np.random.default_rng(0), 16 * MIB)], level)
    assert 30_000 < len(frame) < 34_000


@pytest.mark.parametrize("level", PARSER_LEVELS)
def test_long_chunks_round_trip_in_exact_allocations(device, planned, level):
    codec, rng = ChecksummedZstd(level=level), np.random.default_rng(level)
    chunks = [samples.mixed(64 * KIB + 1), samples.patchwork(rng, BLOCK_NBYTES + 17), b"short"]
    with backends._without_pool(device):
        frames = backends.run_scattered(
            codec.encode_batch, device, chunks, [codec.max_encoded_size(len(c)) for c in chunks]
        )
    assert backends.decode(codec, HOST, frames, list(map(len, chunks))) == chunks
    assert planned(frames, list(map(len, chunks))) == chunks


@pytest.mark.parametrize("level", PARSER_LEVELS)
def test_a_frame_depends_on_its_chunk_alone(device, level, monkeypatch):
    """Not on its address, its neighbours, the order of threads, or the team that writes its blocks."""
    chunk = prose(np.random.default_rng(1), BLOCK_NBYTES + 9000)
    monkeypatch.setattr(device, "multiprocessors", 0)
    [alone] = encode(device, [chunk], level)
    monkeypatch.setattr(device, "multiprocessors", 1000)
    monkeypatch.setattr(device, "seed", 1, raising=False)
    assert encode(device, [b"x", bytes(3 * BLOCK_NBYTES), chunk], level)[2] == alone
    assert len(alone) < len(zstandard.compress(chunk, level))


def test_matches_that_happen_by_chance_are_left_out(device):
    """Random bases take two bits each as literals, and random hexadecimal digits four."""
    rng, nbytes = np.random.default_rng(7), 70_000
    chunks = [
        rng.choice(np.frombuffer(letters, np.uint8), nbytes).tobytes() for letters in (b"ACGT", b"0123456789abcdef")
    ]
    bases, digits = map(len, encode(device, chunks))
    assert bases < 1.1 * nbytes / 4 and digits < 1.02 * nbytes / 2


def numbered(line, first, nbytes, step=1):
    """The lines of a format with one number in it, or with the same one several times."""
    numbers = range(first, first + step * (nbytes // len(line.format(first)) + 1), step)
    return "".join(map(line.format, numbers)).encode()[:nbytes]


def counters(rng, nbytes):
    first = int(rng.integers(10**6, 8 * 10**6))
    seconds = np.datetime64("2024-03-01T00:00:00") + first + np.arange(nbytes // 30)
    return {
        "log": numbered("request {} was served by the worker\n", first, nbytes),
        "numbers": numbered("{}\n", first, nbytes),
        "hexadecimal": numbered("0x{:08x}\n", first, nbytes),
        "steps": numbered("{},1\n", 1_700_000_000_000 + 250 * first, nbytes, 250),
        "wider": numbered('{{"id":{0},"name":"user{0}"}}\n', 100_000 - nbytes // 60, nbytes),
        "clock": "".join(f"{second} INFO heartbeat\n" for second in seconds).encode()[:nbytes],
        "nested": "".join(f"{n // 100},{n % 100},0\n" for n in range(first, first + nbytes // 8)).encode()[:nbytes],
        "binary": np.arange(first, first + nbytes // 8, dtype="<i8").tobytes(),
    }


def test_lines_that_differ_in_a_counter_are_no_larger_than_with_libzstd(device):
    chunk = counters(np.random.default_rng(8), BLOCK_NBYTES + 9000)["log"]
    assert len(*encode(device, [chunk])) < len(zstandard.compress(chunk, 3))


@pytest.mark.long
@pytest.mark.parametrize(("level", "kinds"), [(3, 8), (9, 2)])
def test_counters_of_all_kinds_are_no_larger_than_with_libzstd(device, level, kinds):
    chunks = dict(itertools.islice(counters(np.random.default_rng(9), 3 * BLOCK_NBYTES).items(), kinds))
    for (kind, chunk), frame in zip(chunks.items(), encode(device, list(chunks.values()), level), strict=True):
        assert len(frame) < len(zstandard.compress(chunk, level)), kind


@pytest.mark.long
def test_counters_round_trip_in_exact_allocations(device, monkeypatch):
    """They end just past a block, fill the parsed block with the shortest matches, or give way to noise and zeros."""
    rng, lines = np.random.default_rng(10), numbered("line {}\n", 0, 2 * BLOCK_NBYTES)
    chunks = [lines[:70_001], lines[: BLOCK_NBYTES + 1], lines[: BLOCK_NBYTES + 8 * KIB]]
    chunks += [numbered("{:04x}\n", 0, BLOCK_NBYTES + 17), lines[:60_000] + rng.bytes(700) + bytes(5000) + lines[:9000]]
    with backends._without_pool(device):
        frames = backends.run_scattered(
            ZSTD.encode_batch, device, chunks, [ZSTD.max_encoded_size(len(chunk)) for chunk in chunks]
        )
    assert list(map(zstandard.decompress, frames)) == chunks
    monkeypatch.setattr(device, "seed", 1, raising=False)
    assert encode(device, chunks) == frames


def test_a_block_does_not_name_distances_that_it_has_not_set(device):
    """Its first matches are 1, 4 and 8 back, which a frame starts with, but the block before has left others."""
    rng = np.random.default_rng(2)
    first = b"".join(rng.bytes(period) * 40 for period in (100, 200, 300)).rjust(BLOCK_NBYTES, b"-")
    encode(device, [first + rng.bytes(20) + rng.bytes(period) * 100 for period in (1, 4, 8)])


def test_a_block_with_more_sequences_than_two_bytes_count(device):
    """No two words follow each other twice, so each of them is a match of its own."""
    rng = np.random.default_rng(3)
    words = np.stack([rng.permutation(256).astype(np.uint8) for _ in range(4)], axis=1)
    order = np.concatenate([np.arange(251) * step % 251 for step in range(1, 251)])
    chunk = bytes(BLOCK_NBYTES - 16 * KIB) + words[order].tobytes()[: BLOCK_NBYTES + 16 * KIB]
    assert blocks_of(*encode(device, [chunk], level=9))[1].sequences >= 0x7F00


def test_scratch_that_suits_only_shorter_chunks(device):
    chunks = backends.batch_of(device, [bytes(1000), bytes(100_000), bytes(200_000)])
    for served, statuses in ((1000, 2), (100_000, 1), (200_000, 0)):
        out = backends.slots_of(device, [ZSTD.max_encoded_size(200_000)] * 3)
        results = backends.results_of(
            ZSTD.encode_batch(chunks, out=out, scratch=device.empty(ZSTD.scratch_size(3, served)))
        )
        assert results[3 - statuses :] == [sp.Status.SCRATCH_TOO_SMALL] * statuses
        assert [len(zstandard.decompress(frame)) for frame in results[: 3 - statuses]] == [1000, 100_000, 200_000][
            : 3 - statuses
        ]


@pytest.mark.parametrize("level", range(1, 10))
def test_scratch_for_a_size_serves_every_smaller_one_and_the_decoder(level):
    codec, sizes = (
        sp.get_codec("zstd", level=level),
        [1, 64 * KIB, 64 * KIB + 1, 96 * KIB + 1, BLOCK_NBYTES + 1, 16 * MIB],
    )
    needs = [codec.scratch_size(1, size) for size in sizes]
    assert needs == sorted(needs) and all(
        codec._decoding_scratch_size(size) <= codec.scratch_size(1, size) for size in sizes
    )


def test_frames_of_libzstd_need_no_other_decoder(planned):
    rng = np.random.default_rng(4)
    content = prose(rng, 200_000) + samples.mixed(200_000) + samples.periodic(rng, 40_000)
    options = [{"level": -5}, {"level": 3, "write_content_size": False}, {"level": 19, "write_checksum": True}]
    frames = [zstandard.ZstdCompressor(**own).compress(content) for own in options]
    assert planned(frames, [len(content) + 9] * len(frames)) == [content] * len(frames)


def test_distances_are_inherited_through_blocks_that_set_none_of_them(planned):
    """Blocks swap and decrement the recent distances, or have no sequences, so symbols stand for those throughout."""
    frame = Frame().raw(TEXT).compressed(NO_LITERALS, [Sequence(0, 3 + distance, 9) for distance in (900, 1700, 2500)])
    for values in itertools.product((1, 2, 3), repeat=3):
        frame.compressed(
            raw_literals(b"ab"),
            [Sequence(literals, value, 7) for literals, value in zip((0, 1, 0), values, strict=True)],
        )
        frame.raw(b"between").compressed(raw_literals(b"none"))
    chunk, content = case_of(frame)
    assert planned([chunk], [len(content)], share=64 * KIB) == [content]


def test_what_has_no_plan_is_left_to_a_warp(device, planned):
    content, tiny_blocks = samples.mixed(100_000), Frame()
    for at in range(0, len(content), 25):
        tiny_blocks.raw(content[at : at + 25])
    halves = zstandard.compress(content[:999]) + zstandard.compress(content[999:])
    frames = [zstandard.compress(content), halves, case_of(tiny_blocks)[0], b"no frame"]
    assert planned(frames, [len(content)] * 4) == [content, *[UNDECIDED] * 3]
    out = ZSTD.decode_batch(
        backends.batch_of(device, frames),
        out=backends.slots_of(device, [len(content)] * 4),
        scratch=device.empty(ZSTD.scratch_size(4, len(content))),
    )
    assert backends.results_of(out) == [content] * 3 + [sp.Status.CORRUPT]


def test_damaged_frames_fare_as_with_a_warp(device, planned):
    rng = np.random.default_rng(5)
    sound = [RandomFrames(seed).case() for seed in range(30)]
    sound += [(zstandard.compress(chunk, 19), chunk) for chunk in samples.chunks_of([20_000])]
    frames, originals = zip(*sound, strict=True)
    chunks, capacities = mutation.damaged_chunks(rng, originals, frames, 400 if device.label == "emulator" else 3000)
    pairs = zip(planned(chunks, capacities), backends.decode(ZSTD, device, chunks, capacities), strict=True)
    decided = [(ours, expected) for ours, expected in pairs if ours != UNDECIDED]
    assert all(ours == expected for ours, expected in decided)
    assert 10 < [ours for ours, _ in decided].count(sp.Status.CORRUPT) < len(decided) - 10


@pytest.mark.emulator
def test_decoding_allocates_scratch_only_if_it_allocates_the_slots(monkeypatch):
    device, launched = backends.device_named("emulator"), []
    monkeypatch.setattr(device, "launch", lambda kernel, *_: launched.append(kernel.name))
    chunks = backends.batch_of(device, [b"?"] * 2)
    for call, is_planned in [
        ({"sizes": MIB}, True),
        ({"sizes": 64 * KIB}, False),
        ({"out": backends.slots_of(device, [MIB] * 2)}, False),
    ]:
        launched.clear()
        ZSTD.decode_batch(chunks, **call)
        assert ("zstd_copy_tiles" in launched) == is_planned


def test_an_uneven_batch_is_decoded_in_parts_with_bounded_scratch(device, monkeypatch):
    monkeypatch.setattr("shardpress.codecs.codec.MOST_OWN_SCRATCH_NBYTES", 500_000)
    sizes = [9, 9, 100_000, 9, 99_000, 100_000, 100_000, 9, 9, 9]
    chunks, planned_counts = [samples.mixed(size, seed) for seed, size in enumerate(sizes)], []
    decode = long_frames.decode
    monkeypatch.setattr(long_frames, "decode", lambda *call: decode(*call) and not planned_counts.append(len(call[0])))
    out = ZSTD.decode_batch(backends.batch_of(device, list(map(zstandard.compress, chunks))), sizes).check()
    assert [device.to_host(chunk).tobytes() for chunk in out] == chunks and planned_counts == [2, 2, 2]


def test_an_empty_batch_with_scratch(device):
    out = ZSTD.decode_batch(
        backends.batch_of(device, []), out=backends.slots_of(device, []), scratch=device.empty(4096)
    )
    assert backends.results_of(out) == []


@pytest.mark.gpu
def test_tiles_wait_for_their_sources_while_streams_compete(gpu):
    """Every line repeats the one before, so each tile needs the last. The emulator never has two tiles under way."""
    import cupy

    rng = np.random.default_rng(6)
    lines = np.tile(np.frombuffer(rng.bytes(96), np.uint8), (4 * MIB // 96, 1))
    for row in range(1, len(lines)):
        lines[row] = lines[row - 1]
        lines[row, row * 7 % 96] = row % 251
    frames = sp.Batch.of([cupy.asarray(np.frombuffer(zstandard.compress(lines), np.uint8))] * 5)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(8)]
    cupy.cuda.Device().synchronize()
    outs = [ZSTD.decode_batch(frames, lines.size, stream=stream) for stream in streams * 2]
    cupy.cuda.Device().synchronize()
    expected = cupy.asarray(lines.ravel())
    assert all(cupy.array_equal(chunk, expected) for out in outs for chunk in out.check())


@pytest.mark.gpu
@pytest.mark.parametrize("level", range(1, 10))
def test_a_level_is_no_larger_than_that_of_libzstd_on_the_whole_file(gpu, level, test_data):
    content = lzma.decompress((test_data / "corpus" / "mixed.bin.xz").read_bytes())
    frames = encode(gpu, [content[at : at + 4 * MIB] for at in range(0, len(content), 4 * MIB)], level)
    assert sum(map(len, frames)) <= len(zstandard.compress(content, level))
