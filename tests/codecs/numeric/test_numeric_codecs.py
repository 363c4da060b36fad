"""`ans`, `bitpack` and `cascaded` keep every bit of every type, and find what they are meant to find."""

import lzma

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.cuda.device import HOST
from tests.emulator import Emulator
from tests.support import backends, number_samples
from tests.support.backends import decode, encode

ENCODERS = {"ans": {}, "bitpack": {}, "cascaded": {}, "cascaded-2": {"level": 2}}
DISTINCT_DTYPES = [name for name in ITEM_TYPES if "uint" not in name and name != "float8_e5m2"]
RUNS, ENTROPY = 8, 16
IDENTITY, MAGNITUDES, SCALED, DECIMAL, DICTIONARY = 1, 2, 4, 5, 6


def codec_for(encoder, dtype, phase=0):
    return sp.get_codec(encoder.partition("-")[0], dtype=dtype, phase=phase, **ENCODERS[encoder])


def round_trip(codec, device, chunks):
    """Both the device and the CPU read it."""
    encoded = encode(codec, device, chunks)
    for reader in {device, HOST}:
        assert decode(codec, reader, encoded, [len(chunk) for chunk in chunks]) == chunks
    return encoded


@pytest.mark.parametrize("dtype", DISTINCT_DTYPES)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_shape_of_every_type_keeps_its_bits(encoder, dtype, backend):
    nbytes = ITEM_TYPES[dtype].nbytes
    codec = codec_for(encoder, dtype, phase=nbytes - 1 if dtype.startswith(">") else 0)
    sizes = [nbytes - 1, 2 * nbytes, 17 * nbytes + 1, 512 * nbytes + codec.phase, 1555 * nbytes + 3]
    chunks = number_samples.chunks_of(codec, sizes)
    encoded = round_trip(codec, backend, chunks)
    assert sum(chunk[1] != 0 for chunk in encoded) >= 6, "nearly all were merely stored"
    if backend.runs_kernels:
        assert encoded == encode(codec, Emulator(seed=99), chunks)
        assert decode(codec, backend, encode(codec, HOST, chunks), [len(chunk) for chunk in chunks]) == chunks


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_nothing_outside_a_chunk_of_numbers_is_touched(encoder, dtype, backend):
    """The point of this one is to run under a sanitizer."""
    if not backend.runs_kernels:
        pytest.skip("the CPU's code is run between guard pages")
    codec, nbytes = codec_for(encoder, dtype), ITEM_TYPES[dtype].nbytes
    chunks = number_samples.chunks_of(codec, [512 * nbytes, 1031 * nbytes + 1, 1024 * nbytes], seed=1)
    bounds = [codec.max_encoded_size(len(chunk)) for chunk in chunks]
    encoded = backends.run_scattered(codec.encode_batch, backend, chunks, bounds)
    assert encoded == encode(codec, backend, chunks)
    assert backends.run_scattered(codec.decode_batch, backend, encoded, [len(chunk) for chunk in chunks]) == chunks


@pytest.mark.parametrize("encoder", ENCODERS)
def test_long_chunks_at_every_phase(encoder, backend):
    for phase in range(8):
        codec = codec_for(encoder, "float64" if phase % 2 else "int64", phase)
        round_trip(codec, backend, number_samples.chunks_of(codec, [70_001], seed=phase)[phase % 4 :: 4])


def test_a_chunk_is_refused_as_another_type(backend):
    chunk = np.arange(1000, dtype=np.int32).tobytes()
    encoded = encode(sp.get_codec("bitpack", dtype="int32"), backend, [chunk])
    for other in ({"dtype": "float32"}, {"dtype": ">int32"}, {"dtype": "int32", "phase": 1}, {}):
        assert decode(sp.get_codec("bitpack", **other), backend, encoded, [4000]) == [sp.Status.CORRUPT]


def with_outliers(rng, values, outlier):
    return np.where(rng.random(values.size) < 0.004, outlier, values)


COUNT = 8192
# For each: the array, the mode that suits it, and the most bits an item should then take.
PATTERNS = {
    "counter": (lambda rng: np.arange(COUNT) * 7 - 1000, None, 0.1),
    "frame": (lambda rng: rng.integers(0, 4096, COUNT) + (1 << 60), IDENTITY, 12.3),
    "outliers": (lambda rng: with_outliers(rng, rng.integers(0, 1024, COUNT), -(1 << 50)), IDENTITY, 10.9),
    "divisor": (lambda rng: with_outliers(rng, rng.integers(0, 1024, COUNT) * 60_000 + 7, 5), SCALED, 10.9),
    "dictionary": (lambda rng: rng.choice(rng.integers(1 << 62, size=16), COUNT), DICTIONARY, 4.4),
    "runs": (lambda rng: rng.integers(1 << 62, size=COUNT // 8).repeat(8), IDENTITY | RUNS, 8.1),
    "sorted": (lambda rng: np.arange(COUNT) // 80 * 1001, None, 0.1),
    "decimals": (lambda rng: with_outliers(rng, rng.integers(0, 4096, COUNT) / 100, np.pi), DECIMAL, 12.9),
    "decimals32": (lambda rng: (rng.integers(-2048, 2048, COUNT) / 10).astype(np.float32), DECIMAL, 12.3),
    "widened": (lambda rng: rng.normal(size=COUNT).astype(np.float32).astype(np.float64), MAGNITUDES, 28.5),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_cascaded_finds_the_pattern(pattern, backend):
    make, mode, most_bits = PATTERNS[pattern]
    array = make(np.random.default_rng(0))
    [encoded] = round_trip(sp.get_codec("cascaded", dtype=array.dtype), backend, [array.tobytes()])
    assert 8 * len(encoded) / COUNT <= most_bits
    assert mode in (None, encoded[1])


@pytest.mark.parametrize("entries", [255, 256, 257])
@pytest.mark.parametrize("hashes", ["apart", "alike"])
def test_a_dictionary_takes_256_entries_whatever_their_hashes(entries, hashes, backend):
    rng = np.random.default_rng(entries)
    items = rng.choice(1 << 32, entries, replace=False).astype(np.uint32)
    if hashes == "alike":  # all want the kernel's last slot
        items = (items | np.uint32(0xFFC00000)) * np.uint32(pow(2654435769, -1, 1 << 32))
    chunk = np.append(rng.choice(items[1:], COUNT), items[0]).tobytes()
    [encoded] = round_trip(sp.get_codec("cascaded", dtype="uint32"), backend, [chunk])
    assert encoded[1] == DICTIONARY or entries > 256


def test_decimals_of_any_length_are_divided_as_numpy_does(backend):
    """Latents of 64 bits in one tile, which may be any bytes."""
    rng, chunks, expected = np.random.default_rng(0), [], []
    for places in np.arange(23 * 20) % 23:
        integers = rng.integers(-(1 << 63), 1 << 63, 512) >> rng.integers(0, 64, 512)
        mapping = bytes(8) + (1).to_bytes(8, "little") + bytes([places])
        chunks.append(bytes([7, DECIMAL, 0, 16, 0]) + mapping + bytes([0, 64, 0]) + integers.tobytes())
        expected.append((integers / float(10 ** int(places))).tobytes())
    assert decode(sp.get_codec("cascaded", dtype="float64"), backend, chunks, [4096] * len(chunks)) == expected


def test_the_entropy_stage_nears_the_entropy_and_is_left_out_where_it_gains_nothing(backend):
    rng, codec = np.random.default_rng(0), sp.get_codec("cascaded", dtype="int32", level=2)
    skewed, even = rng.geometric(0.5, 16384).astype(np.int32), rng.integers(4096, size=16384, dtype=np.int32)
    with_stage, without = round_trip(codec, backend, [skewed.tobytes(), even.tobytes()])
    assert with_stage[1] & ENTROPY and 8 * len(with_stage) / skewed.size < 2.25  # the entropy is 2 bits
    assert not without[1] & ENTROPY


@pytest.mark.parametrize("dtype", ["int8", "float16", "int32", "float64"])
def test_bitpack_spends_three_bytes_on_a_tile_of_zeros(dtype, backend):
    chunk = bytes(64 * 512 * ITEM_TYPES[dtype].nbytes)
    [encoded] = round_trip(sp.get_codec("bitpack", dtype=dtype), backend, [chunk])
    assert len(encoded) <= 64 * 3 + 14


@pytest.mark.parametrize(
    ("dtype", "other_bits"), [("float8_e5m2", 4), ("float16", 8), ("bfloat16", 8), (">float32", 24), ("float64", 49)]
)
def test_ans_spends_little_on_exponents(dtype, other_bits, backend):
    item, rng = ITEM_TYPES[dtype], np.random.default_rng(0)
    values = rng.uniform(1, 1.06, 32768) * rng.choice([-1, -0.5, 0.5, 1], 32768)  # a sign, and a bit of exponent
    chunk = number_samples.as_bytes(item, number_samples.bits_of(item, values))
    [encoded] = round_trip(sp.get_codec("ans", dtype=dtype), backend, [chunk])
    streams, strands_nbytes = 2 if dtype == "float64" else 1, 8 * (4 + 128)
    assert len(encoded) < values.size * (other_bits + 1.02) / 8 + streams * strands_nbytes


@pytest.mark.parametrize(
    ("encoder", "name", "least_ratio"),
    [
        ("ans", "weights.bf16", 1.48),
        ("bitpack", "field.f32", 1.36),
        ("bitpack", "detector.i32", 2.9),
        ("cascaded", "timestamps.i64", 5.0),
        ("cascaded", "ids.i32", 5.0),
        ("cascaded", "decimals.f64", 4.7),
        ("cascaded-2", "ids.i32", 6.5),
    ],
)
def test_ratios_on_real_data(encoder, name, least_ratio, backend, test_data):
    data = lzma.decompress((test_data / f"corpus/{name}.xz").read_bytes())
    chunks = [data[start : start + 65536] for start in range(0, len(data), 65536)]
    encoded = round_trip(codec_for(encoder, name.partition(".")[2]), backend, chunks)
    assert len(data) / sum(map(len, encoded)) >= least_ratio
