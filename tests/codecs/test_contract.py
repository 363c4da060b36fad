"""What every registered codec promises, on every back end and across them."""

import dataclasses
import json
import lzma

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.registry import CODECS, stored_step
from shardpress.cuda.device import HOST
from tests.emulator import Emulator
from tests.support import backends, mutation, samples
from tests.support.backends import batch_of, decode, encode, results_of, slots_of

EDGE_SIZES = [*range(41), 255, 256, 257, 2047, 2048, 2049, 8191, 8192, 8193, 8207, 65535, 65536, 65537]
ONE_LEVEL_OF_EACH_PARSER = [1, 2, 3, 9]
WRAPPERS = ["zlib", "gzip"]  # around what `deflate` writes
NUMERIC_CODECS = [name for name, kind in CODECS.items() if issubclass(kind, NumericCodec)]
PARSING_CODECS = [name for name in CODECS if name not in WRAPPERS + NUMERIC_CODECS]
TYPED_CODECS = [
    sp.get_codec("ans", dtype="bfloat16"),
    sp.get_codec("bitpack", dtype="int64", phase=3),
    sp.get_codec("cascaded", dtype="int32", level=2),
]
ENCODERS = [
    *(sp.get_codec(name, level=level) for name in PARSING_CODECS for level in ONE_LEVEL_OF_EACH_PARSER),
    *map(backends.codec_for_any_data, WRAPPERS + NUMERIC_CODECS),
    *TYPED_CODECS,
]


def label_of(codec):
    options = (getattr(codec, option, None) for option in ("dtype", "level"))
    return "-".join(map(str, [codec.name, *filter(None, options)]))


@pytest.fixture(params=[*map(backends.codec_for_any_data, CODECS), *TYPED_CODECS], ids=label_of)
def codec(request):
    return request.param


@pytest.fixture(params=ENCODERS, ids=label_of)
def encoder(request):
    return request.param


@pytest.fixture(params=PARSING_CODECS)
def codec_with_levels(request, backend):
    if request.param == "snappy" and not backend.runs_kernels:
        pytest.skip("the CPU's Snappy encoder has one level")
    return sp.get_codec(request.param)


def sizes_of(chunks):
    return [len(chunk) for chunk in chunks]


def sizes_at_levels_1_3_9(codec, device, chunks):
    return [sum(sizes_of(encode(sp.get_codec(codec.name, level=level), device, chunks))) for level in (1, 3, 9)]


def test_round_trip_at_every_edge_size_and_alignment(codec, backend):
    chunks = samples.chunks_of(EDGE_SIZES)
    assert decode(codec, backend, encode(codec, backend, chunks), sizes_of(chunks)) == chunks


def test_every_parser_at_the_edges_of_its_steps(encoder, backend):
    chunks = [*samples.chunks_of([0, 27, 32, 33, 36, 37, 511, 537, 1039, 8217], seed=7), samples.mixed(70_000)]
    assert decode(encoder, HOST, encode(encoder, backend, chunks), sizes_of(chunks)) == chunks


def test_each_back_end_reads_every_other(codec, backend, other_backend):
    chunks = samples.chunks_of([0, 33, 5000, 70_000], seed=1)
    assert decode(codec, other_backend, encode(codec, backend, chunks), sizes_of(chunks)) == chunks


def test_largest_chunk(codec, backend):
    if codec.name in WRAPPERS and isinstance(backend, Emulator):
        pytest.skip("the slow tests cover it")
    chunks = [samples.mixed(300_000).rjust(codec.max_chunk_size, b"\x07")]
    assert decode(codec, backend, encode(codec, backend, chunks), sizes_of(chunks)) == chunks


@pytest.mark.slow
def test_largest_chunk_of_every_shape(encoder, backend):
    chunks = samples.chunks_of([encoder.max_chunk_size - 1, encoder.max_chunk_size])
    encoded = encode(encoder, backend, chunks)
    for decoder in (backend, HOST):
        assert decode(encoder, decoder, encoded, sizes_of(chunks)) == chunks


@pytest.mark.long
def test_real_data(codec, backend, test_data):
    files = [lzma.decompress(path.read_bytes()) for path in sorted(test_data.glob("corpus/*.xz"))]
    chunks = [data[start : start + 65536] for data in files for start in range(0, len(data), 1_500_000)]
    assert len(chunks) > 10
    assert decode(codec, backend, encode(codec, backend, chunks), sizes_of(chunks)) == chunks


def test_nothing_outside_a_chunk_is_touched(encoder, backend):
    """The point of this one is to run under a sanitizer."""
    if not backend.runs_kernels:
        pytest.skip("the CPU's libraries are given slices")
    is_default = encoder == sp.get_codec(encoder.name)
    chunks = samples.chunks_of([*range(0, 90, 1 if is_default else 7), 300, 301, 302, 303, 9001], seed=2)
    bounds = [encoder.max_encoded_size(size) for size in sizes_of(chunks)]
    encoded = backends.run_scattered(encoder.encode_batch, backend, chunks, bounds)
    assert backends.run_scattered(encoder.decode_batch, backend, encoded, sizes_of(chunks)) == chunks


def test_redundant_data_shrinks(codec, backend):
    rng = np.random.default_rng(0)
    zeros, text = encode(codec, backend, [samples.zeros(rng, 65536), samples.text(rng, 65536)])
    # A Snappy copy takes 3 bytes for 64, a tile 3 for 512, and the strands of `ans` 1 KiB. It codes only half of a
    # 16-bit float.
    least_ratios = {
        "snappy": 21,
        "bitpack": 150,
        "grid": 150,
        "cascaded": 150,
        "ans": 1.9 if codec in TYPED_CODECS else 59,
    }
    least_ratios["sparse24"] = 1.59
    assert len(zeros) < 65536 / least_ratios.get(codec.name, 200)
    assert len(text) < 65536 / 2 or codec.name in NUMERIC_CODECS


def test_bytes_depend_on_neither_address_nor_thread_order(encoder, backend):
    chunks = samples.chunks_of([10_001], seed=3)
    expected = encode(encoder, Emulator(seed=99) if backend.runs_kernels else backend, chunks)
    for skew in (1, 2, 3):
        if isinstance(backend, Emulator):
            backend.seed = skew
        assert encode(encoder, backend, [bytes(skew), *chunks])[1:] == expected


def test_the_stated_scratch_is_enough_and_less_is_refused(encoder, backend):
    if not (backend.runs_kernels and encoder.scratch_size(1, 4096)):
        pytest.skip("it takes no scratch")
    rng = np.random.default_rng(4)
    chunks = [samples.shortest_matches(rng, 4096), b"small", samples.shortest_matches(rng, 4096, word_nbytes=3)]
    nbytes, bounds = encoder.scratch_size(len(chunks), 4096), [encoder.max_encoded_size(4096)] * len(chunks)

    def encode_with(scratch):
        return results_of(
            encoder.encode_batch(batch_of(backend, chunks), out=slots_of(backend, bounds), scratch=scratch)
        )

    expected, refused = encode(encoder, backend, chunks), sp.Status.SCRATCH_TOO_SMALL
    guarded = backend.from_host(np.full(nbytes + 32, backends.CANARY, np.uint8))
    assert encode_with(guarded[16:-16]) == expected
    assert (guarded[:16] == backends.CANARY).all() and (guarded[-16:] == backends.CANARY).all()
    assert encode_with(backend.empty(nbytes - 1)) == [refused, expected[1], refused]
    assert encode_with(backend.empty(0)) == [refused] * 3
    with pytest.raises(sp.UsageError, match="aligned"):
        encode_with(guarded[1:])


def test_one_large_chunk_does_not_multiply_the_scratch(codec, backend, monkeypatch):
    monkeypatch.setattr("shardpress.codecs.codec.SMALL_BATCH_NBYTES", 0)
    chunks, allocated, allocate = [b"abc"] * 20 + [bytes(100_000)] + [b"de"] * 20, [0], backend.empty
    monkeypatch.setattr(backend, "empty", lambda nbytes: allocated.append(nbytes) or allocate(nbytes))
    assert decode(codec, HOST, encode(codec, backend, chunks), sizes_of(chunks)) == chunks
    assert max(allocated) <= codec.scratch_size(2, 100_000)


def test_higher_levels_are_denser_and_mean_the_same_on_the_cpu(codec_with_levels, backend, test_data):
    data = lzma.decompress((test_data / "corpus/mixed.bin.xz").read_bytes())
    chunks = [data[start : start + 65536] for start in range(0, len(data), 1_500_000)]
    sizes = {device: sizes_at_levels_1_3_9(codec_with_levels, device, chunks) for device in {backend, HOST}}
    assert sizes[backend][0] > sizes[backend][1] > sizes[backend][2]
    levels = slice(1 if codec_with_levels.name == "snappy" else None)
    tolerance = 0.06 if codec_with_levels.name == "deflate" else 0.04  # libdeflate has nothing as light as level 1
    assert sizes[backend][levels] == pytest.approx(sizes[HOST][levels], rel=tolerance)


@pytest.mark.parametrize("name", ["decimals.f64", "detector.i32", "ids.i32", "timestamps.i64"])
def test_numbers_are_no_larger_at_higher_levels(codec_with_levels, backend, test_data, name):
    data = lzma.decompress((test_data / f"corpus/{name}.xz").read_bytes())
    chunks = [data[start : start + 65536] for start in range(0, len(data), len(data) // 4)]
    fastest, *denser = sizes_at_levels_1_3_9(codec_with_levels, backend, chunks)
    assert max(denser) < fastest


def test_a_short_slot_fails_only_its_own_chunk(codec, backend):
    chunks = samples.chunks_of([1, 40, 3000])
    short = [number % 2 for number in range(len(chunks))]
    encoded = encode(codec, backend, chunks)

    out = slots_of(backend, [codec.max_encoded_size(len(c)) - cut for c, cut in zip(chunks, short, strict=True)])
    results = results_of(codec.encode_batch(batch_of(backend, chunks), out=out))
    assert results == [sp.Status.OUTPUT_TOO_SMALL if cut else c for c, cut in zip(encoded, short, strict=True)]

    for cuts in (short, [1 - cut for cut in short]):
        results = decode(codec, backend, encoded, [len(c) - cut for c, cut in zip(chunks, cuts, strict=True)])
        assert results == [sp.Status.CORRUPT if cut else c for c, cut in zip(chunks, cuts, strict=True)]


def test_a_roomy_slot_gets_the_true_size(codec, backend):
    chunks = samples.chunks_of([0, 777])
    assert decode(codec, backend, encode(codec, backend, chunks), [5000] * len(chunks)) == chunks


def test_a_chunk_past_the_limit_is_refused(codec, backend):
    assert encode(codec, backend, [bytes(codec.max_chunk_size + 1)]) == [sp.Status.TOO_LARGE]
    oversized = bytes(codec.max_encoded_size(codec.max_chunk_size) + 1)
    assert decode(codec, backend, [oversized], [100]) == [sp.Status.TOO_LARGE]


@pytest.mark.parametrize("table", ["offsets", "sizes", "out.offsets", "out.capacities"])
@pytest.mark.parametrize("value", [-1, 1 << 32, (1 << 63) - 1, 1000])
def test_tables_that_leave_their_buffer_are_refused(codec, backend, table, value):
    for call in (codec.encode_batch, codec.decode_batch):
        chunks, out = batch_of(backend, [b"abc"]), slots_of(backend, [100])
        getattr(out if table.startswith("out.") else chunks, table.removeprefix("out."))[0] = value
        call(chunks, out=out)
        assert (int(out.statuses[0]), int(out.sizes[0])) == (sp.Status.OUT_OF_BOUNDS, 0)


def test_an_empty_batch(codec, backend):
    assert encode(codec, backend, []) == decode(codec, backend, [], []) == []


def test_no_cut_of_a_chunk_decodes_to_the_whole(codec, backend):
    [original] = chunks = [samples.mixed(1500)]
    [encoded] = encode(codec, backend, chunks)
    results = decode(codec, backend, [encoded[:cut] for cut in range(len(encoded))], [1500] * len(encoded))
    assert all(result is sp.Status.CORRUPT or original[:-1].startswith(result) for result in results)


@pytest.mark.parametrize("codec", [*map(backends.codec_for_any_data, CODECS), *mutation.TYPED_CODECS], ids=label_of)
def test_damaged_chunks(codec, backend):
    assert sum(mutation.run(codec, backend, 2500).values()) == 2500


def test_it_is_a_frozen_json_value(codec):
    assert stored_step("codec", CODECS, json.loads(json.dumps(codec.to_dict()))) == codec
    assert len({codec, dataclasses.replace(codec)}) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        codec.name = "other"
    with pytest.raises(sp.UsageError, match="no option 'colour'"):
        sp.get_codec(codec.name, colour=1)
