"""Choosing a recipe, against sizes that whole encodings give."""

import json
import lzma
import pickle

import ml_dtypes
import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.cuda.device import HOST
from shardpress.engine.auto import PREFERENCES, Auto, candidates
from shardpress.engine.auto.sampling import segments, spread
from shardpress.engine.auto.screening import Items, Screen
from shardpress.engine.auto.trials import Trials
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.shard_writer import ShardWriter
from shardpress.formats.dataset.storage import storage_at
from shardpress.sizes import KIB, MIB
from tests.support import backends, samples
from tests.support.lanes import encode, lane_on

NUMBERS = {
    "sorted ids": lambda rng, count: np.sort(rng.integers(0, 1 << 40, count)),
    "counts": lambda rng, count: rng.poisson(500, count).astype("i4"),
    "audio": lambda rng, count: (9000 * np.sin(np.arange(count) / 30) + rng.normal(0, 40, count)).astype("i2"),
    "field": lambda rng, count: np.cumsum(rng.normal(size=count)).astype("f4"),
    "residuals": lambda rng, count: rng.normal(size=count),
    "prices": lambda rng, count: np.round(rng.uniform(5, 400, count), 2),
}


def numbers(name, count):
    return NUMBERS[name](np.random.default_rng(0), count)


def flat(data):
    return np.frombuffer(data, np.uint8)


def behind_header(array, nbytes):
    return flat(b"\x89HDF".ljust(nbytes, b"\0")[:nbytes] + array.tobytes())


def reader(lane, data, reads=None, place=HOST):
    def fill_at(offset, buffer):
        assert 0 <= offset < offset + buffer.size <= data.size
        if reads is not None:
            reads.append(range(offset, offset + buffer.size))
        part = data[offset : offset + buffer.size]
        if isinstance(buffer, np.ndarray):
            buffer[:] = part
        else:
            lane.device.copy(buffer, lane.device.from_host(part))

    return Source(fill_at, place)


def choose(auto, data, lane=None, reads=None):
    lane = lane or lane_on(HOST)
    with lane.device.activate(lane.stream):
        return auto.choose(lane, data.size, reader(lane, data, reads))


def chunks_with(recipe, data, lane=None):
    return encode(lane or lane_on(HOST), recipe, data.tobytes())[1]


def size_with(recipe, data):
    return chunks_with(recipe, data).stored_size


def best_single_size(data, dtype):
    codecs = ["zstd", "lz4", "gzip", "ans", "bitpack", "cascaded", sp.get_codec("cascaded", level=2)]
    recipes = [Recipe.from_options(codec, None) for codec in codecs]
    for chain in ("shuffle", "bitshuffle", "delta", "delta shuffle") if dtype else ():
        recipes.append(Recipe.from_options("zstd", None, chain.split()))
    return min(size_with(recipe.with_items(dtype), data) for recipe in recipes)


def test_options_are_checked_and_travel():
    auto = Auto("ratio", "128KiB").with_items(">f4", 3)
    options = {"prefer": "ratio", "chunk_size": 128 * KIB, "dtype": ">float32", "phase": 3}
    assert json.loads(json.dumps(auto.to_dict()))["options"] == options
    assert pickle.loads(pickle.dumps(auto)) == auto == Auto(**options)
    assert Auto() == Auto("balanced", 64 * KIB)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"prefer": "best"}, "one of speed, balanced, ratio"),
        ({"prefer": ["ratio"]}, "one of speed"),
        ({"chunk_size": 255}, "from 256 B to 16 MiB"),
        ({"chunk_size": "17M"}, "from 256 B to 16 MiB"),
        ({"dtype": "text"}, "unknown dtype"),
        ({"dtype": "int32", "phase": 4}, "under the item size"),
        ({"phase": 1}, "under the item size"),
    ],
)
def test_bad_options(options, problem):
    with pytest.raises(sp.UsageError, match=problem):
        Auto(**options)


@pytest.mark.parametrize("total", [64, 1024, 16384])
@pytest.mark.parametrize("period", [2, 4, 64])
def test_a_sample_does_not_fall_into_step_with_the_data(total, period):
    picks = spread(total, 16)
    assert [pick * 16 // total for pick in picks] == list(range(16))
    assert 3 <= sum(pick % period < period // 2 for pick in picks) <= 13


def test_reads_are_few_and_bounded():
    data, reads = flat(samples.mixed(20 * MIB + 5)), []
    choose(Auto("ratio"), data, reads=reads)
    assert len(reads) <= 16 and sum(map(len, reads)) <= MIB
    assert reads == sorted(reads, key=lambda read: read.start) and reads[-1].start > 18 * MIB
    reads.clear()
    choose(Auto("speed"), data[:700_001], reads=reads)
    assert reads == [range(700_001)]


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("order", "<>")
def test_items_are_found_at_every_phase(name, order):
    array = numbers(name, 20_000)
    array = array.astype(array.dtype.newbyteorder(order))
    for header_nbytes in range(96, 96 + array.itemsize):
        expected = Items(ITEM_TYPES[order.strip("<") + array.dtype.name], header_nbytes % array.itemsize)
        assert expected in Screen(behind_header(array, header_nbytes)).likely_items()


@pytest.mark.parametrize("shape", [samples.noise, samples.text, samples.zeros])
def test_no_items_are_seen_where_there_are_none(shape):
    for seed in range(5):
        assert Screen(flat(shape(np.random.default_rng(seed), 50_000))).likely_items() == []


@pytest.mark.parametrize("name", NUMBERS)
def test_the_choice_is_near_the_best_with_or_without_the_type(name):
    array = numbers(name, 150_000)
    best = best_single_size(flat(array), array.dtype)
    sizes = [size_with(choose(Auto(prefer, None, array.dtype), flat(array)), flat(array)) for prefer in PREFERENCES]
    assert sizes == sorted(sizes, reverse=True) and sizes[1] <= 1.03 * best
    hidden = behind_header(array.byteswap(), 301)
    assert size_with(choose(Auto("ratio"), hidden), hidden) <= 1.05 * best
    hidden = behind_header(array, 303)
    assert size_with(choose(Auto("ratio", None, array.dtype), hidden), hidden) <= 1.05 * best


def test_bytes_without_repeats_get_an_entropy_coder():
    bases = np.random.default_rng(0).choice(flat(b"ACGT"), 300_000)
    assert size_with(choose(Auto("ratio"), bases), bases) <= 1.03 * bases.size / 4


def test_two_channels_are_parted():
    left = numbers("audio", 100_000)
    channels = np.stack([left, np.roll(left, 77)])
    apart, interleaved = flat(channels), flat(channels.T.copy())
    assert size_with(choose(Auto("ratio", None, "i2"), interleaved), interleaved) <= 1.15 * best_single_size(
        apart, "i2"
    )


def test_the_whole_shard_counts_and_not_its_start():
    data = flat(samples.text(np.random.default_rng(0), 200_000) + numbers("field", 500_000).tobytes())
    assert choose(Auto("ratio"), data).item_dtype in ("float32", "int32")


@pytest.mark.parametrize("name", ["decimals.f64", "detector.i32", "ids.i32", "timestamps.i64"])
def test_real_data_behind_a_header(test_data, name):
    data = flat(lzma.decompress((test_data / "corpus" / f"{name}.xz").read_bytes()))
    bare = size_with(choose(Auto("ratio", None, name.split(".")[1]), data), data)
    hidden = behind_header(data, 2051)
    assert size_with(choose(Auto("ratio"), hidden), hidden) <= bare / 0.9


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize("prefer", PREFERENCES)
def test_what_will_not_shrink_is_stored_for_stock_tools(prefer, dtype):
    noise = flat(np.random.default_rng(0).bytes(200_000))
    for data in (noise, noise[:3], noise[:0]):
        assert choose(Auto(prefer, None, dtype), data) == Recipe.from_options("lz4", None)


@pytest.mark.parametrize("chunk_size", [256, 1001, 65280, 4 * MIB, 5 * MIB])
def test_a_chunk_size_only_rules_recipes_out(chunk_size):
    data = flat(numbers("counts", 40_000))
    for auto in (Auto("ratio", chunk_size), Auto("speed", chunk_size, "int32")):
        recipe = choose(auto, data)
        assert recipe.chunk_size == chunk_size and size_with(recipe, data) < 0.7 * data.size


def test_trial_sizes_are_libzstds_own():
    data, lane = flat(samples.mixed(10_000)), lane_on(HOST)
    parts = segments(data.size, 1024, 4)
    sizes = Trials(lane, parts, 1024, reader(lane, data)).sizes([Recipe.from_options("zstd", 1024)], range(4))
    assert sizes.tolist() == [[len(zstandard.compress(data[part.start : part.stop].data, 3)) for part in parts]]


@pytest.mark.parametrize("is_resident", [False, True])
def test_trial_sizes_are_those_of_real_chunks(backend, is_resident):
    data, lane = (
        behind_header(numbers("field", 1200), 3),
        lane_on(backend, MIB),
    )
    field = candidates.for_items("ratio", 2048, Items(ITEM_TYPES["float32"], 3), with_filters=True)
    recipes = [candidate.recipe for candidate in field + candidates.for_bytes("ratio", 2048)]
    with lane.device.activate(lane.stream):
        trials = Trials(lane, [range(data.size)], 2048, reader(lane, data, place=backend if is_resident else HOST))
        assert np.array_equal(trials.sample_on_host(), data)
        sizes = trials.sizes(recipes, [0, 2])
    assert sizes.tolist() == [chunks_with(recipe, data, lane).columns[1, ::2].tolist() for recipe in recipes]


def test_a_lane_keeps_its_passes_and_the_choice_does_not_depend_on_it(backend):
    data, auto = behind_header(numbers("counts", 2000), 1), Auto("balanced", 4096)
    lane = lane_on(backend, MIB)
    recipe = choose(auto, data, lane)
    assert (recipe.item_dtype, choose(auto, data, lane_on(backend, 4096))) == ("int32", recipe)
    encodings = [chunks_with(recipe, data, lane).columns.tolist() for _ in range(3)]
    passes = list(lane._passes)
    assert choose(auto, data, lane) == recipe and list(lane._passes) == passes != []
    assert chunks_with(recipe, data, lane).columns.tolist() == encodings[0]


@pytest.mark.parametrize("period", [3000, None])
def test_far_repeats_are_seen_on_any_device(backend, period):
    data = flat(np.resize(numbers("residuals", period or 12_000).astype("f4"), 12_000))
    auto = Auto(chunk_size=2048, dtype="float32", is_phase_known=True, longest_chunk=32 * KIB)
    recipe = choose(auto, data, lane_on(backend, MIB))
    assert (recipe.codec.name == "zstd", recipe.chunk_size) == ((True, 32 * KIB) if period else (False, 2048))


def test_weights_cost_three_trials_and_no_read_beyond_the_sample(monkeypatch):
    tried, run = [], Trials._encode
    monkeypatch.setattr(Trials, "_encode", lambda self, *given: tried.append(given[0]) or run(self, *given))
    data, reads = flat(numbers("residuals", 4 * MIB).astype(ml_dtypes.bfloat16).tobytes()), []
    recipe = choose(Auto(dtype="bfloat16", is_phase_known=True), data, lane_on(HOST), reads)
    assert (recipe.codec.name, list(map(len, tried)), sum(map(len, reads))) == ("ans", [3], MIB)
    assert size_with(recipe, data) < 0.68 * data.size


@pytest.mark.parametrize("name", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_with_room_to_spare_a_gpu_reads_a_shard_once(name, tmp_path):
    data, device, found = flat(numbers("counts", 20_000).tobytes()), backends.device_named(name), []
    for growth in (1, 2):
        (folder := tmp_path / str(growth) / "shards").mkdir(parents=True)
        storage, batch, lane, reads = storage_at(folder.parent), layout.batch_name(1), lane_on(device, 128 * KIB), []
        storage.filesystem.make_folders(*map(storage.path_of, layout.FOLDERS))
        lane.large_batch_nbytes, lane.piece_nbytes = growth * lane.batch_nbytes, 16 * KIB
        writer = ShardWriter(storage, batch, Auto(chunk_size="4KiB"), layout.index_name(batch, 0), range(data.size))
        with device.activate(lane.stream):
            written = writer.write(lane, reader(lane, data, reads))
        found.append((sum(map(len, reads)), written.recipe, (folder.parent / written.shard.file).read_bytes()))
    assert found[0][0] > found[1][0] == data.size and found[0][1:] == found[1][1:]
