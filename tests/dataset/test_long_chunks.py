"""Files get zstd frames of megabytes, and reads decode no more of those than they must."""

import io
import pickle
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.zstd.frames import frames_of
from shardpress.codecs.zstd.on_cpu import FrameReader
from shardpress.cuda.device import HOST
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.sizing import size_for_cpu
from shardpress.formats.dataset.long_chunks import KEPT_CHUNKS
from shardpress.operations.analyze.analysis import analyze
from shardpress.sizes import KIB, MIB
from tests.support import files, samples, stock
from tests.support.forgery import Forgery
from tests.support.lanes import counting_decoded_chunks, use_executor

CPU = {"device": "cpu"}
LONG, SHORT = 4 * MIB, 64 * KIB
CHUNK = 256 * KIB  # long enough to be read in parts


def prose(nbytes):
    """Its lines repeat, but seldom within 64 KiB."""
    rng = np.random.default_rng(0)
    lines = [line.tobytes() + b"\n" for line in rng.integers(97, 123, (2000, 79), np.uint8)]
    return b"".join(lines[number] for number in rng.integers(2000, size=nbytes // 80 + 1))[:nbytes]


TEXT = prose(9 * MIB)
DATA = TEXT[: 4 * CHUNK + 1000]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write(Path(), {"text": TEXT, "data": DATA})


@pytest.fixture
def steps(monkeypatch):
    """The size of each step that decodes a part of a frame."""
    sizes, fill = [], FrameReader.fill
    monkeypatch.setattr(FrameReader, "fill", lambda frame, buffer: sizes.append(buffer.size) or fill(frame, buffer))
    return sizes


@pytest.fixture
def few_kept(monkeypatch):
    monkeypatch.setattr(KEPT_CHUNKS, "_recent", deque(maxlen=2))


def chunk_sizes(dataset):
    return [recipe["chunk_size"] for recipe in dataset.info()["recipes"]]


def shard_sizes(dataset):
    return [shard.size for shard in dataset._reader.manifest.shards()]


def shard_bytes(location):
    return b"".join(path.read_bytes() for path in files.shards_of(location))


@pytest.mark.parametrize(
    ("options", "chunk_size"),
    [
        ({}, LONG),
        ({"level": 1}, LONG),
        ({"level": 9}, 2 * LONG),
        ({"prefer": "balanced"}, LONG),
        ({"shard_size": MIB + 5}, MIB),
        ({"chunk_size": "64KiB"}, SHORT),
        ({"chunk_size": "64KiB", "codec": "auto"}, SHORT),
        ({"codec": "lz4"}, SHORT),
        ({"dtype": "int32"}, SHORT),
        ({"dtype": "int32", "filters": "shuffle"}, SHORT),
    ],
)
def test_the_default_chunk_size_of_files(options, chunk_size):
    dataset = sp.compress("data", "ds", **options, **CPU)
    assert chunk_sizes(dataset) == [chunk_size] and dataset.read("data") == DATA


def test_pipes_and_strings_get_long_chunks_but_numbers_blobs_and_seekable_files_do_not():
    assert chunk_sizes(sp.compress([], "piped", from_command="cat data", **CPU)) == [LONG]
    arrays = {"numbers": np.arange(1000), "strings": np.frombuffer(DATA, "S8")}
    assert chunk_sizes(saved := sp.compress(arrays, "arrays", **CPU)) == [SHORT, LONG]
    assert np.array_equal(saved["strings"][70_000:70_009], arrays["strings"][70_000:70_009])
    assert sp.inspect(sp.encode(DATA)).chunk_size == SHORT
    sp.compress("data", "one.zst", format="file", seekable=True, **CPU)
    assert next(frames_of(memoryview(Path("one.zst").read_bytes()))).header.content_size == SHORT


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({}, [4, 4, 1]), ({"level": 9}, [8, 1]), ({"shard_size": "6MiB"}, [4, 4, 1]), ({"shard_size": "3MiB"}, [3, 3, 3])],
)
def test_shards_are_whole_frames_that_stock_zstd_reads(options, sizes):
    assert shard_sizes(sp.compress("text", "ds", **options, **CPU)) == [size * MIB for size in sizes]
    assert stock.through("zstd -d", shard_bytes("ds")) == TEXT


@pytest.mark.parametrize("level", [1, 3, 9])
def test_the_size_is_that_of_stock_zstd_on_the_whole_file(test_data, level):
    Path("mixed").write_bytes(data := stock.through("xz -d", (test_data / "corpus/mixed.bin.xz").read_bytes()))
    ours = sp.compress("mixed", "ds", level=level, **CPU).report.stored_size
    assert ours <= 1.01 * len(stock.through(f"zstd -{level}", data))


def test_the_least_budget_holds_and_writes_the_same_shards(monkeypatch):
    sp.compress("text", "usual", **CPU)
    monkeypatch.setenv("SHARDPRESS_MEMORY", "16MiB")
    budget, used = use_executor(monkeypatch, HOST, *size_for_cpu(8)).pool.budget, []
    monkeypatch.setattr(HOST, "wait_awake", lambda: used.append(budget.used))  # it follows each allocation
    sp.compress("text", "ds", **CPU)
    assert sp.verify("ds", against="text", **CPU).ok and shard_bytes("ds") == shard_bytes("usual")
    assert LONG < max(used) <= 16 * MIB


def test_long_chunks_follow_short_ones_and_their_indexes_are_rebuilt():
    sp.compress("data", "ds", chunk_size=SHORT, **CPU)
    assert chunk_sizes(sp.compress("text", "ds", append=True, **CPU)) == [SHORT, LONG]
    indexes = {path: path.read_bytes() for path in Path("ds").glob("shards/*.idx")}
    for path in indexes:
        path.unlink()
    assert sp.open("ds").read("text", 5 * MIB, 9) == TEXT[5 * MIB :][:9]
    sp.repair("ds", **CPU)
    assert {path: path.read_bytes() for path in indexes} == indexes


def test_only_the_same_chunk_size_repeats_a_job():
    sp.compress("data", "ds", **CPU)
    assert sp.compress("data", "ds", **CPU).report.was_done
    with pytest.raises(sp.StorageError, match="already holds"):
        sp.compress("data", "ds", chunk_size=SHORT, **CPU)


@pytest.mark.parametrize("prefer", ["balanced", "ratio"])
@pytest.mark.parametrize("kind", ["prose", "genomes"])
def test_auto_is_no_larger_than_the_default_on_text(prefer, kind):
    """In pieces of 64 KiB, `ans` would be best for the genomes."""
    genome = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), 200_000).tobytes()
    parts = {f"{number}.{'ab'[number % 2]}": TEXT[number * CHUNK :][:CHUNK] for number in range(6)}
    files.write(Path("d"), parts if kind == "prose" else dict.fromkeys(parts, genome))
    auto, default = (sp.compress("d", name, **given, **CPU) for name, given in (("a", {"prefer": prefer}), ("b", {})))
    assert auto.report.stored_size <= default.report.stored_size and sp.verify("a", against="d", **CPU).ok


def test_auto_keeps_short_chunks_where_long_ones_gain_nothing():
    rng = np.random.default_rng(0)
    bases = rng.choice(np.frombuffer(b"ACGT", np.uint8), MIB).tobytes()
    walk = rng.integers(-9, 9, MIB // 4).cumsum().astype("<i4").tobytes()
    files.write(Path(), {"bases": bases, "noise": samples.noise(rng, MIB), "walk": walk})
    for name in ("bases", "noise", "walk"):
        assert chunk_sizes(sp.compress(name, f"{name}.sp", codec="auto", **CPU)) == [SHORT]


def test_analyze_predicts_the_default():
    [group] = analyze("data", **CPU).groups
    [plain] = [result for result in group.results if result.flags == ["--codec", "zstd"]]
    assert plain.ratio == pytest.approx(sp.compress("data", "ds", **CPU).report.ratio, rel=0.001)


@pytest.mark.parametrize("options", [{}, {"codec": "lz4"}, {"dtype": "int32", "filters": "shuffle"}])
def test_ranges_equal_slices_in_many_threads(options, few_kept):
    dataset = sp.compress("data", "ds", chunk_size=CHUNK, shard_size=3 * CHUNK, **options, **CPU)
    edges = [(at * CHUNK + shift, length) for at in (1, 3) for shift in (-1, 0, 1) for length in (1, CHUNK, 2 * CHUNK)]
    ranges = edges + np.random.default_rng(0).integers(0, [len(DATA), CHUNK], (100, 2)).tolist()
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda part: dataset.read("data", *part), ranges))
    assert parts == [DATA[offset : offset + length] for offset, length in ranges]
    assert list(pickle.loads(pickle.dumps(dataset)).open("data")) == list(io.BytesIO(DATA))


def test_a_read_decodes_no_further_than_it_lies_and_the_next_goes_on_from_there(steps, monkeypatch):
    dataset, whole = sp.compress("text", "ds", **CPU), counting_decoded_chunks(monkeypatch)
    for offset in (LONG + 5, LONG + MIB, LONG + 9000):
        assert dataset.read("text", offset, 4096) == TEXT[offset:][:4096]
    assert steps == [SHORT, MIB] and not whole


@pytest.mark.parametrize("suffix", ["", ".npy"])
def test_small_files_in_turn_cost_one_pass(steps, monkeypatch, suffix):
    parts = {f"{number:03}{suffix}": np.frombuffer(DATA[number * 5000 :][:5000], np.uint8) for number in range(200)}
    Path("d").mkdir()
    for name, part in parts.items():
        np.save(f"d/{name}", part) if suffix else part.tofile(f"d/{name}")
    dataset, whole = sp.compress("d", "ds", chunk_size=CHUNK, **CPU), counting_decoded_chunks(monkeypatch)
    for name, part in parts.items():
        assert bytes(dataset.load(f"d/{name}") if suffix else dataset.read(f"d/{name}")) == part.tobytes()
    assert sum(steps) == dataset.report.size and not whole


def test_a_chunk_that_decodes_only_whole_is_kept_too(device, monkeypatch):
    Path("zeros").write_bytes(bytes(CHUNK - 3) + b"end")
    sp.compress("zeros", "ds", codec="lz4" if device == "cpu" else "zstd", chunk_size=CHUNK, **CPU)
    dataset = sp.open("ds", device=device)
    EXECUTORS.get(device)  # its self-test decodes too
    whole = counting_decoded_chunks(monkeypatch)
    assert [dataset.read("zeros", at, 3) for at in (0, CHUNK - 3, 9)] == [bytes(3), b"end", bytes(3)] and whole == [1]


def test_open_files_keep_their_chunks_however_many_they_are(steps, few_kept):
    dataset = sp.compress("data", "ds", chunk_size=CHUNK, **CPU)
    opened = [dataset.open("data") for _ in range(4)]
    for offset in range(0, CHUNK, SHORT):
        for number, file in enumerate(opened):
            start = file.seek(number * CHUNK + offset)
            assert file.read(10) == DATA[start : start + 10]
    assert sum(steps) == 4 * CHUNK


def test_an_interrupt_leaves_no_decoder_at_the_wrong_place(monkeypatch):
    dataset, fill = sp.compress("data", "ds", **CPU), FrameReader.fill

    def interrupted(frame, buffer):
        fill(frame, buffer)
        raise KeyboardInterrupt

    dataset.read("data", 0, 9)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FrameReader, "fill", interrupted)
        dataset.read("data", CHUNK, 9)
    assert dataset.read("data", CHUNK, 9) == DATA[CHUNK:][:9]


def test_damage_at_the_end_of_a_record_withholds_its_start_and_nothing_else():
    sp.compress("text", "ds", **CPU)
    shard = files.shards_of("ds")[1]
    files.flip(shard, shard.stat().st_size - 20)
    dataset = sp.open("ds")
    for offset, length in ((LONG, 1), (LONG - 5, 10), (0, None)):
        with pytest.raises(sp.DamageError, match=f"'text' at byte {LONG}"):
            dataset.read("text", offset, length)
    assert dataset.read("text", LONG - 5, 5) == TEXT[LONG - 5 : LONG]
    assert dataset.read("text", 2 * LONG) == TEXT[2 * LONG :]
    with pytest.raises(sp.DamageError):
        sp.decompress("ds", "out", salvage=True, **CPU)
    assert Path("out/text.damaged").read_bytes() == TEXT[:LONG] + bytes(LONG) + TEXT[2 * LONG :]


def test_a_read_that_reaches_the_end_of_a_chunk_checks_its_decoded_bytes():
    sp.compress("data", "ds", **CPU)
    forgery = Forgery(Path("ds"))
    forgery.table = forgery.table[:8] + bytes(4) + forgery.table[12:]
    forgery.store()
    with pytest.raises(sp.DamageError):
        sp.open("ds").read("data", len(DATA) - 1)
