"""`grid` keeps every value within its bound, and every back end writes and reads the same tiles."""

import io
import itertools
import math
import random
import zlib
from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.containers.zarr_chunks import ZarrChunks
from shardpress.codecs.grid import packed_shapes
from shardpress.cuda.device import HOST
from shardpress.engine.recipe import Recipe
from tests.codecs.numeric.test_lossy import assert_within_bound, lossy_trip
from tests.conftest import BACKENDS
from tests.support import backends, lanes, mutation
from tests.support.backends import decode, encode, results_of, run_scattered
from tests.support.formats.grid_reader import CODES, GRID_MODE, code_lengths, read_tile

DTYPES = ["<f4", "<f8", ">f4", ">f8"]
SHAPES = [(700,), (33, 64), (1, 37, 1, 20), (9, 10, 11), (3, 5, 8, 17), (600, 3), (2, 2, 2, 70), (16, 1, 16), (2, 1200)]
INTERPOLATES, AVOIDS = 32, 16
CODE_OF = [{symbol: code for code, symbol in codes.items()} for codes in CODES]


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Its own kernels have one kind of team."""
    return backends.device_named(request.param)


def waves(rng, shape):
    phases = (rng.uniform(1, 6) * axis + rng.uniform(0, 6) for axis in np.ix_(*(np.linspace(0, 1, n) for n in shape)))
    return math.prod(map(np.sin, phases)) + 2


def walk(rng, shape):
    """Lorenzo prediction suits it."""
    values = rng.normal(size=shape)
    for axis in range(len(shape)):
        values = values.cumsum(axis)
    return values / np.abs(values).max()


def land(rng, shape):
    smooth = waves(rng, shape)
    return smooth > np.quantile(smooth, 0.7)


def coast(rng, shape):
    return np.where(land(rng, shape), np.nan, waves(rng, shape))


def speckled(rng, shape):
    specials = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -9999, 1e20, 9.969209968386869e36], shape)
    return np.where(rng.random(shape) < 0.03, specials, walk(rng, shape))


def spiky(rng, shape):
    return np.where(rng.random(shape) < 0.01, rng.normal(size=shape) * 300, 0)


def noise(rng, shape):
    return rng.normal(size=shape)


def rounded(rng, shape):
    return np.where(land(rng, shape), np.nan, walk(rng, shape).round(1))


FIELDS = [waves, walk, coast, speckled, spiky, noise, rounded]


def grid_for(array, bound, **options):
    return sp.get_codec("grid", dtype=array.dtype, shape=array.shape, error_bound=bound, **options)


def checked_trip(codec, device, arrays):
    """The chunks and their decoded arrays, which are within the bound."""
    encoded, decoded = lossy_trip(codec, device, [array.tobytes() for array in arrays])
    for array, data in zip(arrays, decoded, strict=True):
        assert_within_bound(codec, array.tobytes(), data)
    return encoded, [np.frombuffer(data, a.dtype).reshape(a.shape) for a, data in zip(arrays, decoded, strict=True)]


def in_one_buffer(call, device, chunks, capacities):
    return results_of(call(backends.batch_of(device, chunks), out=backends.slots_of(device, capacities)))


def size_of(array, bound, **options):
    return len(checked_trip(grid_for(array, bound, **options), HOST, [array])[0][0])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def random_strand(rng, runs, has_signs):
    """Its sizes are of any class that the format allows, and any token may be escaped."""
    bits, densities, most = "", [0] * 8, rng.choice([1, 4, 12, 27])

    def plain(number, count):
        return format(number % 2**count + 2**count, "b")[:0:-1]

    for number, run in enumerate(runs):
        wanted = max(20 + sum(densities[-8:]) // 4, 0)
        excess, size_bits = max((wanted - 30) // 2, 0), rng.randint(0, most)
        size = rng.choice([2**size_bits - 1, rng.getrandbits(size_bits)])
        r, m, codes = run.bit_length(), (size >> excess).bit_length(), CODE_OF[wanted - 2 * excess]
        bits += codes[r, m] if (r, m) in codes and rng.random() < 0.9 else codes[None] + plain(r, 5) + plain(m, 5)
        bits += plain(run, max(r - 1, 0)) + plain(size, max(m - 1, 0) + excess) + plain(rng.getrandbits(1), has_signs)
        densities += [m + excess - r] * (1 if number else 8)
    return int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")


def random_sequence(rng, length, has_signs):
    count = min(length, rng.choice([0, 1, 9, 40, 40, 1024, 1025, 3000]))
    ends = [0, *sorted(rng.sample(range(1, length + 1), count))]
    runs, directory, strands = [b - a - 1 for a, b in itertools.pairwise(ends)], b"", b""
    for first in range(0, count, 1024):
        directory += (ends[first] + (len(strands) << 24)).to_bytes(6, "little") if first else b""
        strands += random_strand(rng, runs[first : first + 1024], has_signs)
    return varint(count) + (varint(len(strands)) + directory + strands if count else b"")


def random_tile(rng, codec, shape):
    """A valid chunk that makes each choice of the format at random, as no encoder would."""
    dtype, count = np.dtype(f"<f{codec._item.nbytes}"), math.prod(shape)
    special_count, avoids, interpolates = rng.choice([0, 0, 1, 2, rng.randrange(16)]), *rng.choices([0, 1], k=2)
    top, limits = rng.choice([0, 1, 200, 70_000, 2**24]), np.finfo(dtype)
    values = [0, 1, -3.5, rng.gauss(), 7 * limits.smallest_subnormal, *[min(float(limits.max), 2.0**1000)] * 2]
    ends = sorted([rng.choice(values), 0 - rng.choice(values)])
    passes = [axis for axis, length in enumerate(shape) for _ in range((length - 1).bit_length())]
    rng.shuffle(passes)
    parts = [
        bytes([codec._type_code, GRID_MODE]) + (count * dtype.itemsize).to_bytes(3, "little"),
        bytes([special_count + AVOIDS * avoids + INTERPOLATES * interpolates, rng.randrange(256), rng.randint(1, 63)]),
        *map(varint, (*shape[1:], top)),
        np.array(ends, dtype).tobytes() + rng.randbytes(special_count * dtype.itemsize),
        (np.array(rng.choice(ends), dtype).tobytes() + rng.randbytes(dtype.itemsize)) * avoids,
        varint(rng.randint(0, top)) + bytes(axis + 4 * rng.randrange(64) for axis in passes) * interpolates,
        random_sequence(rng, count, False) if special_count else b"",
        random_sequence(rng, count - interpolates, True),
    ]
    return b"".join(parts)


def random_shape(rng, most):
    """It has four axes, and at most `most` points."""
    lengths = []
    for _ in range(3):
        room = most // math.prod(lengths)
        lengths.append(min(room, rng.choice([1, 2, 3, int(room ** rng.random())])))
    return tuple(rng.sample([*lengths, rng.randint(1, most // math.prod(lengths))], 4))


def test_the_codes_are_complete():
    assert [sum(2**-length for _, length in pairs) for pairs in code_lengths()] == [1] * 32


@pytest.mark.parametrize("number", range(len(SHAPES)))
def test_tiles_are_as_the_format_says(number, backend):
    rng, shape, flags = np.random.default_rng(number), SHAPES[number], set()
    for bound, dtype in zip((0.03, 1e-3, 2e-6), DTYPES[number % 2 :], strict=False):
        arrays = [field(rng, shape).astype(dtype) for field in FIELDS]
        codec = grid_for(arrays[0], bound, fill_value=1.5)
        encoded, decoded = checked_trip(codec, backend, arrays)
        for chunk, on_cpu, array in zip(
            encoded, encode(codec, HOST, [a.tobytes() for a in arrays]), decoded, strict=True
        ):
            if chunk[1] == GRID_MODE:
                assert read_tile(chunk, dtype).tobytes() == array.tobytes()
                assert chunk == on_cpu or on_cpu[1] != GRID_MODE
                flags.add(chunk[5])
    assert {flag & INTERPOLATES for flag in flags} == {0, INTERPOLATES} and any(flag & 15 for flag in flags)


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_at_any_scale(seed, backend):
    """Bounds go from the range to under one unit in the last place, and values from subnormals to the largest."""
    rng, tiles = np.random.default_rng(seed), 0
    for _ in range(20 if backend.runs_kernels else 300):
        dtype, shape = np.dtype(rng.choice(DTYPES)), tuple(rng.choice([1, 1, 2, 3, 7, 12], rng.integers(3, 5)).tolist())
        limits = np.finfo(dtype)
        scale = 2.0 ** rng.choice([0, 0, limits.minexp - 10, limits.minexp + 20, limits.maxexp - 30, limits.maxexp - 3])
        offset = rng.choice([0, 0, -2, 300, 2.0**limits.nmant / 1000]) if scale < 2 else 0
        with np.errstate(all="ignore"):
            arrays = [((field(rng, shape) + offset) * scale).astype(dtype) for field in FIELDS]
        spacing = float(np.spacing(np.abs(arrays[0]).max()))
        bound = rng.choice([scale * 10 ** rng.uniform(-8, 0), spacing * rng.choice([0.3, 0.5, 1, 1.5, 2, 3.7, 40])])
        encoded, _ = checked_trip(grid_for(arrays[0], max(float(bound), 5e-324)), backend, arrays)
        tiles += sum(chunk[1] == GRID_MODE for chunk in encoded)
    assert tiles > 10


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [0.0, 273.15, -1e-42, 3e38, np.nan, -9999])
def test_a_constant_tile_is_exact_and_tiny(dtype, value, backend):
    array = np.full((20, 30, 40), value, dtype)
    [chunk], [decoded] = checked_trip(grid_for(array, 0.5), backend, [array])
    assert decoded.tobytes() == array.tobytes() and len(chunk) < 50


@pytest.mark.parametrize("fill", [0.0, 2.0])
def test_the_fill_value_is_kept_and_nothing_becomes_it(fill, backend):
    rng = np.random.default_rng(0)
    array = np.where(rng.random((60, 70)) < 0.05, fill, fill + rng.normal(size=(60, 70)) / 4).clip(
        fill - 0.5, fill + 0.5
    )
    array = array.astype("f4")
    hits = 0
    for bound in np.linspace(0.1, 0.5, 30).tolist():
        [chunk], [decoded] = checked_trip(grid_for(array, bound, fill_value=fill), backend, [array])
        assert chunk[1] == GRID_MODE and chunk[5] & AVOIDS and ((decoded == fill) == (array == fill)).all()
        hits += np.count_nonzero((decoded != fill) & (np.abs(decoded - fill) < 1e-6))
    assert hits, "no level fell on the fill value"


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_bound_far_under_the_values_own_rounding_costs_nothing(dtype, backend):
    """One stray value, which no sample meets, must be kept within the bound all the same."""
    even = (280 + 20 * waves(np.random.default_rng(0), (150, 200))).round(1).astype(dtype)
    stray = even.copy()
    stray[-1, -2] += 0.04
    (chunk, other), _ = checked_trip(grid_for(even, 1e-3), backend, [even, stray])
    assert len(chunk) == size_of(even, 1e-2) < len(other) / 2


def test_values_stay_within_the_range_of_their_tile(backend):
    rain = np.maximum(waves(np.random.default_rng(0), (50, 80)) - 2, 0).astype("f4")
    _, [decoded] = checked_trip(grid_for(rain, 0.01), backend, [rain])
    assert decoded.min() == 0 and decoded.max() <= rain.max()


def test_what_it_cannot_code_well_is_as_bitpack_has_it(backend):
    rng = np.random.default_rng(0)
    many_nans = waves(rng, (40, 50)).astype("f4")
    many_nans.view("u4")[0, :16] = 0x7FC00000 + np.arange(16)
    whole_numbers, huge_range = rng.integers(2**23, 2**23 + 4, (40, 50)), 10 ** rng.uniform(-20, 20, (40, 50))
    chunks = [array.astype("f4").tobytes() for array in (many_nans, whole_numbers, huge_range)]
    chunks += [b"", b"abc", chunks[0][100:-1]]
    codec = grid_for(many_nans, 1e-4)
    assert lossy_trip(codec, backend, chunks)[0] == encode(codec._bitpack, backend, chunks)


@pytest.mark.parametrize("shape", [(1 << 20,), (1024, 1024), (20, 30, 41, 42)])
def test_the_largest_tiles(shape, backend):
    """Noise fills every strand, and one far spike needs the longest run."""
    if backend.label == "emulator" and len(shape) > 1:
        pytest.skip("one shape is slow enough there")
    arrays = [noise(np.random.default_rng(0), shape).astype("f4"), np.zeros(shape, "f4")]
    arrays[1].flat[-1] = 300
    encoded, _ = checked_trip(grid_for(arrays[0], 1e-4), backend, arrays)
    assert [chunk[1] for chunk in encoded] == [GRID_MODE] * 2 and len(encoded[1]) < 100


@pytest.mark.parametrize("shape", [(70_001,), (200, 333), (35, 41, 50), (3, 150, 160), (900, 9, 7), (9, 10, 27, 30)])
def test_tiles_of_many_stages_are_the_same_everywhere(shape, backend):
    """The kernels move all passes through a tile together. Each axis is the smoothest once."""
    rng = np.random.default_rng(len(shape))
    arrays = [field(rng, shape).astype("f4") for field in (waves, walk, coast, speckled)]
    for axis in range(len(shape)):
        rough = rng.normal(size=[1 if other == axis else length for other, length in enumerate(shape)])
        arrays.append((waves(rng, shape) + rough).astype("f4"))
    codec = grid_for(arrays[0], 3e-5)
    assert checked_trip(codec, backend, arrays)[0] == encode(codec, HOST, [array.tobytes() for array in arrays])


def test_each_chunk_may_have_its_own_shape(backend):
    rng = np.random.default_rng(0)
    arrays = [waves(rng, shape).astype("f4") for shape in ((1, 6, 20, 30), (1, 6, 30, 20), (4, 1, 1, 900))]
    codec = sp.get_codec("grid", dtype="f4", error_bound=1e-3)
    shaped = codec._shaped(backend.from_host(packed_shapes([array.shape for array in arrays])))
    encoded, _ = checked_trip(shaped, backend, arrays)
    assert [read_tile(chunk, "f4").shape for chunk in encoded] == [(1, 6, 20, 30), (1, 6, 30, 20), (1, 1, 4, 900)]


def test_too_little_scratch_is_a_status(backend):
    if not backend.runs_kernels:
        pytest.skip("the CPU takes no scratch")
    array = waves(np.random.default_rng(0), (40, 50)).astype("f4")
    codec, batch = grid_for(array, 0.01), backends.batch_of(backend, [array.tobytes()])
    for less, is_refused in ((0, False), (16, True)):
        out = backends.slots_of(backend, [codec.max_encoded_size(array.nbytes)])
        scratch = backends.in_exact_allocation(backend, np.zeros(codec.scratch_size(1, array.nbytes) - less, np.uint8))
        [result] = results_of(codec.encode_batch(batch, out=out, scratch=scratch))
        assert (result == sp.Status.SCRATCH_TOO_SMALL) == is_refused


@pytest.mark.parametrize("dtype", ["<f4", ">f8"])
def test_damaged_chunks_in_exact_allocations(dtype, backend):
    rng, originals, encoded = np.random.default_rng(0), [], []
    for shape in SHAPES:
        arrays = [field(rng, shape).astype(dtype).tobytes() for field in FIELDS]
        codec = sp.get_codec("grid", dtype=np.dtype(dtype), shape=shape, error_bound=rng.choice([0.03, 1e-4]))
        originals, encoded = originals + arrays, encoded + encode(codec, HOST, arrays)
    run = run_scattered if backend.runs_kernels else in_one_buffer
    written = run(codec.encode_batch, backend, arrays, [codec.max_encoded_size(len(a)) for a in arrays])
    assert written == encode(codec, backend, arrays)

    chunks, capacities = mutation.damaged_chunks(rng, originals, encoded, 200)
    for pick in rng.integers(len(encoded), size=500).tolist():  # one bit, mostly in the header, leaves many valid
        flipped = bytearray(encoded[pick])
        flipped[rng.integers(min(len(flipped), rng.choice([50, 5000])))] ^= 1 << rng.integers(8)
        chunks, capacities = [*chunks, bytes(flipped)], [*capacities, len(originals[pick])]
    results = run(codec.decode_batch, backend, chunks, capacities)
    assert results == decode(codec, HOST, chunks, capacities)
    assert 100 < results.count(sp.Status.CORRUPT) < 600


@pytest.mark.parametrize("dtype", ["<f4", ">f8"])
def test_random_tiles_in_exact_allocations(dtype, backend):
    """The larger ones have several strands and stages, and are too slow for `read_tile`."""
    rng, codec = random.Random(0), sp.get_codec("grid", dtype=np.dtype(dtype))
    shapes = [random_shape(rng, most) for most in [2, 12, 100, 400] * 12 + [40_000] * 8]
    chunks = [random_tile(rng, codec, shape) for shape in shapes]
    capacities = [math.prod(shape) * np.dtype(dtype).itemsize for shape in shapes]
    run = run_scattered if backend.runs_kernels else in_one_buffer
    results = run(codec.decode_batch, backend, chunks, capacities)
    assert results == decode(codec, HOST, chunks, capacities) and sp.Status.CORRUPT not in results
    assert results[:-8] == [read_tile(chunk, dtype).tobytes() for chunk in chunks[:-8]]


@pytest.mark.parametrize("dtype", ["<f4", ">f8"])
def test_the_encoder_leaves_the_decoded_items_in_its_scratch(dtype, backend):
    """They give the checksums."""
    if not backend.runs_kernels:
        pytest.skip("the CPU takes no scratch")
    rng, shape = np.random.default_rng(0), (7, 45, 51)
    arrays = [field(rng, shape).astype(dtype) for field in (waves, walk, coast, speckled)]
    codec, nbytes = grid_for(arrays[0], 1e-4, fill_value=2), arrays[0].nbytes
    batch, out = backends.batch_of(backend, [a.tobytes() for a in arrays]), backends.slots_of(backend, [nbytes + 5] * 4)
    scratch = backends.in_exact_allocation(backend, np.zeros(codec.scratch_size(4, nbytes) + 1001, np.uint8))
    encoded = results_of(codec.encode_batch(batch, out=out, scratch=scratch))
    start, share = codec._cells_in(scratch, 4)
    left = backend.to_host(scratch)[start : start + 4 * share].reshape(4, share)[:, :nbytes]
    assert [row.tobytes() for row in left] == decode(codec, HOST, encoded, [nbytes] * 4)


@pytest.mark.parametrize("is_zarr", [False, True])
def test_the_checksums_of_a_mixed_batch_are_those_of_what_is_read(is_zarr, backend):
    rng, shape = np.random.default_rng(0), (30, 41)
    arrays = [waves(rng, shape), 10 ** rng.uniform(-20, 20, shape), speckled(rng, shape), waves(rng, (2,))]
    recipe = Recipe.from_options(grid_for(arrays[0].astype("f4"), 1e-3), 4 * math.prod(shape))
    recipe = replace(recipe, container=ZarrChunks(has_checksums=True)) if is_zarr else recipe
    records, table = lanes.encode(lanes.lane_on(backend), recipe, b"".join(a.astype("f4").tobytes() for a in arrays))
    assert [records[at + 1] == GRID_MODE for at in table.bounds[1][:-1]] == [True, False, True, False]
    assert lanes.decode(lanes.lane_on(HOST), recipe, records, table)[1] == []


@pytest.mark.parametrize("bound", [1e-2, 1e-4])
def test_plateaus_and_ramps_cost_little(bound, backend):
    y, x = np.ix_(np.linspace(0, 1, 180), np.linspace(0, 1, 720))
    arrays = [array.astype("f4") / 3 for array in ((x > 0.37) + 2 * (y > 0.6), 2 * x + y)]
    encoded, _ = checked_trip(grid_for(arrays[0], bound), backend, arrays)
    assert max(map(len, encoded)) < 120


def test_a_smooth_field_takes_far_less_than_a_bit_a_value():
    array = waves(np.random.default_rng(0), (60, 64, 64)).astype("f4")
    assert 8 * size_of(array, 1e-2) < array.size / 20


def test_an_axis_without_order_costs_no_more_than_coding_its_slices_apart():
    rng = np.random.default_rng(0)
    slices = [(waves(rng, (64, 64)) + walk(rng, (64, 64)) / 5).astype("f4") for _ in range(8)]
    for axis in range(3):
        assert size_of(np.stack(slices, axis), 1e-3) < 1.15 * sum(size_of(one, 1e-3) for one in slices)


@pytest.mark.parametrize("bound", [1e-2, 1e-3, 1e-4])
def test_a_land_mask_costs_about_what_the_mask_does(bound):
    rng, shape = np.random.default_rng(0), (300, 400)
    field, mask = (waves(rng, shape) + noise(rng, shape) / 300).astype("f4"), land(rng, shape) ^ land(rng, shape)
    for fill in (np.nan, 1e20, -1e10):
        masked = np.where(mask, np.float32(fill), field)
        assert size_of(masked, bound) < size_of(field, bound) + 1.5 * len(zlib.compress(np.packbits(mask), 9))


@pytest.mark.parametrize("shape", [(), (0,), (1, 2, 3, 4, 5), (2.0,), "64", (1 << 22,)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(sp.UsageError, match="shape must be"):
        sp.get_codec("grid", shape=shape)


@pytest.mark.parametrize("share", [1e-2, 1e-3, 1e-4])
def test_real_fields_are_no_larger_than_with_sz3(share, test_data):
    with h5py.File(test_data / "samples/nc4uvt.nc") as file:
        fields = [np.load(test_data / "samples/vorticity.npy"), *(file[name][0] for name in "TUV")]
    for field in fields:
        bound = share * float(np.ptp(field))
        with h5py.File(io.BytesIO(), "w") as file:
            theirs = file.create_dataset("v", data=field, chunks=field.shape, **hdf5plugin.SZ3(absolute=bound))
            file.flush()
            assert sp.encode(field, error_bound=bound).size <= theirs.id.get_storage_size()
