"""Files from other tools: what decodes where, and with how much memory."""

import gzip
import struct
import tracemalloc
import zlib

import cramjam
import lz4.block
import lz4.frame
import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.progress import Tracker
from shardpress.formats.single_file.readers import inflating_in_threads
from tests.single_file.streams import deflated
from tests.support import files, samples
from tests.support.stock import through, vectors_of

DATA = samples.mixed(150_000)
LONG = DATA[:50_000] * 30  # past what one warp is given
SKIPPABLE = bytes.fromhex("502a4d18 03000000 aabbcc")


def test_streams_from_other_tools(read, test_data):
    for vector in vectors_of(test_data, "zst", "gz", "lz4", "sz"):
        assert vector.is_content(read(vector.path.read_bytes())[0]), vector.path


@pytest.mark.parametrize(
    "command",
    ["bgzip", "zstd -19", "zstd --no-check", "lz4", "lz4 -q -12 -B4 -BX", "lz4 -q -B1000 --no-frame-crc"],
)
def test_independent_parts_go_to_the_device(read, device, command):
    content, report = read(through(command, DATA) + through(command, b"") + through(command, DATA[:33]))
    assert (content, report.streamed_size) == (DATA + DATA[:33], 0)
    assert report.devices == [EXECUTORS.get(device).device.label]
    assert report.codec == command.split()[0].replace("bgzip", "gzip")


@pytest.mark.parametrize(
    "command", ["gzip", "zstd", "zstd --long=31", "lz4 -q -B4 -BD", "lz4 -q -B4 -BD -BX", "lz4 -l"]
)
@pytest.mark.parametrize("device", ["cpu"])
def test_on_the_cpu_a_stream_goes_to_the_library(read, command):
    content, report = read(through(command, LONG))
    assert (content, report.streamed_size, report.devices) == (LONG, len(LONG), ["cpu"])


@pytest.mark.parametrize("command", ["gzip", "zstd --long=21", "lz4 -q -B4 -BD"])
@pytest.mark.parametrize(
    "device", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulator", "gpu")], indirect=True
)
def test_on_a_gpu_a_stream_goes_to_the_kernels(read, command):
    original = np.random.default_rng(0).bytes(300_000) + LONG[:800_000]
    content, report = read(through(command, original))
    assert (content, report.streamed_size, report.devices) == (original, 0, [EXECUTORS.get("gpu").device.label])


@pytest.mark.parametrize("kind", ["zstd", "gzip", "gzip in threads"])
def test_progress_estimates_the_size_of_the_content(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("shardpress.operations.single_file.reading.usable_cores", lambda: 1 + 3 * ("threads" in kind))
    content = np.random.default_rng(0).integers(0, 16, 48 << 20, np.uint8).tobytes()
    (file := tmp_path / "file").write_bytes(
        zstandard.compress(content, 1) if kind == "zstd" else gzip.compress(content, 1)
    )
    seen, add = [], Tracker.add
    monkeypatch.setattr(Tracker, "add", lambda tracker, counts: (add(tracker, counts), seen.append(tracker.snapshot())))
    sp.verify(file, device="cpu")
    halfway = [now for now in seen if 0.4 < now.done / len(content) < 0.9]
    assert halfway
    for now in halfway:
        assert now.total == pytest.approx(len(content), rel=0.3) and now.seconds_left > 0


@pytest.mark.parametrize("device", ["cpu"])
def test_rapidgzip_is_believed_only_if_the_trailers_prove_it(read, tmp_path, monkeypatch):
    """By itself it takes a cut at a flush, and a few trailing bytes, for a clean end, and misses CRCs after one."""
    monkeypatch.setattr("shardpress.operations.single_file.reading.usable_cores", lambda: 4)
    monkeypatch.setattr(inflating_in_threads, "NBYTES_PER_THREAD", 32 << 10)
    monkeypatch.setattr(inflating_in_threads, "MOST_RATIO", 1000)
    serial, members = [], inflating_in_threads.members
    monkeypatch.setattr(inflating_in_threads, "members", lambda *arguments: serial.append(1) or members(*arguments))
    stored = deflated(LONG * 4, 1, flush=zlib.Z_SYNC_FLUSH, every=100_000)
    assert read(stored)[0] == LONG * 4
    nested = gzip.compress(b"inner") * 3
    assert (
        read(stored + gzip.compress(b"") + gzip.compress(nested, 0) + gzip.compress(LONG))[0]
        == LONG * 4 + nested + LONG
    )
    assert not serial
    assert read(stored + bytes(9))[0] == LONG * 4
    for tail in (b"\r\n", b"<html>" * 99):
        with pytest.raises(sp.TrailingBytesError):
            read(stored + tail)
        assert (tmp_path / "content").read_bytes() == LONG * 4
    for end in (stored.rindex(b"\0\0\xff\xff", 0, -99) + 4, -9999, -8, -1):
        with pytest.raises(sp.DamageError, match="cut short"):
            read(stored[:end])
    with pytest.raises(sp.DamageError, match="unknown header flags"):
        read(stored[:3] + b"\x20" + stored[4:])
    for following in (b"", stored):
        with pytest.raises(sp.DamageError, match="before byte"):
            read(stored[:-8] + b"????" + stored[-4:] + following)
    with pytest.raises(sp.DamageError, match="before byte"):
        read(stored + stored[:-8] + b"????" + stored[-4:] + stored)


@pytest.mark.parametrize("encode", [gzip.compress, zstandard.compress])
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_short_parts_around_a_long_one(read, encode):
    long = bytes(17 << 20)
    content, _ = read(encode(b"first") + encode(long) + encode(b"") + encode(b"last"))
    assert content == b"first" + long + b"last"


def test_linked_blocks_reach_across_short_and_stored_ones(read):
    noise = np.random.default_rng(0).bytes(3000)
    pieces = [noise, b"a", b"b" * 100, noise, noise[::-1], noise]
    blocks = [lz4.block.compress(piece, store_size=False, dict=b"".join(pieces[:n])) for n, piece in enumerate(pieces)]
    records = [struct.pack("<I", len(block)) + block for block in blocks]
    records[0] = struct.pack("<I", 1 << 31 | len(noise)) + noise
    stored = bytes.fromhex("04224d18 4040c0") + b"".join(records) + bytes(4)
    assert len(stored) < 7000 and through("lz4 -d", stored) == b"".join(pieces)
    assert read(stored + lz4.frame.compress(DATA, block_linked=False))[0] == b"".join(pieces) + DATA


def test_what_is_skipped(read):
    snappy, big_skippable = bytes(cramjam.snappy.compress(DATA)), bytes.fromhex("5f2a4d18 00005000") + bytes(5 << 20)
    for stored, codec, content in [
        (SKIPPABLE * 2 + lz4.frame.compress(DATA) + SKIPPABLE, "lz4", DATA),
        (SKIPPABLE + zstandard.compress(DATA) + big_skippable + zstandard.compress(b"x"), "zstd", DATA + b"x"),
        (SKIPPABLE, "zstd", b""),
        (snappy + b"\xfe\x02\0\0ab" + b"\x80\0\0\0" + snappy, "snappy", DATA * 2),
    ]:
        found, report = read(stored)
        assert (found, report.codec) == (content, codec)


def test_members_inside_a_member_are_only_its_content(read):
    inner = gzip.compress(b"plain") * 3 + through("bgzip", DATA)
    for content in (inner, inner[:-40], b"\x1f\x8b\x08" * 500):
        found, _ = read(gzip.compress(content, compresslevel=0) + gzip.compress(b"after"))
        assert found == content + b"after"


def test_parts_that_straddle_every_read(read, monkeypatch):
    monkeypatch.setattr("shardpress.formats.single_file.readers.cursor.READ_NBYTES", 7)
    pieces = [DATA[:size] for size in range(1, 40)]
    for encode in (gzip.compress, zstandard.compress, lz4.frame.compress, cramjam.snappy.compress):
        assert read(b"".join(bytes(encode(piece)) for piece in pieces))[0] == b"".join(pieces)


def test_zeros_after_gzip_are_padding(read):
    content, report = read(gzip.compress(DATA) + bytes(10_000))
    assert (content, report.warnings) == (DATA, ["ignored the 10000 zeros after the last gzip member"])


def test_a_dictionary_is_refused_by_name(read):
    dictionary = zstandard.train_dictionary(1000, [samples.text(np.random.default_rng(n), 500) for n in range(50)])
    lz4_header = bytes.fromhex("04224d18 6140 01000000 d0")
    for stored in (zstandard.ZstdCompressor(dict_data=dictionary).compress(DATA), lz4_header + bytes(4)):
        with pytest.raises(sp.UnsupportedError, match="needs a dictionary"):
            read(stored)


@pytest.mark.parametrize("codec", ["gzip", "zstd", "lz4"])
def test_a_bomb_takes_bounded_memory(tmp_path, codec):
    compressor = {
        "gzip": lambda: zlib.compressobj(1, wbits=31),
        "zstd": lambda: zstandard.ZstdCompressor(level=1).compressobj(),
        "lz4": lz4.frame.LZ4FrameCompressor,
    }[codec]()
    head, zeros = compressor.begin() if codec == "lz4" else b"", bytes(1 << 20)
    stored = head + b"".join(compressor.compress(zeros) for _ in range(256)) + compressor.flush()
    tracemalloc.start()
    try:
        report = sp.verify(files.write(tmp_path, {"bomb": stored}) / "bomb", device="cpu")
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()
    assert report.size == report.streamed_size == 256 << 20


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (DATA[:70_000] + b"?" + DATA[70_001:], "first at offset 70000"),
        (DATA[:-1], "ends after 149999 bytes"),
        (DATA + b"x", "goes on after the 150000 bytes"),
    ],
    ids=["other", "shorter", "longer"],
)
def test_verify_against_the_source(tmp_path, source, problem):
    files.write(tmp_path, {"a.gz": gzip.compress(DATA), "same": DATA, "other": source})
    assert sp.verify(tmp_path / "a.gz", against=tmp_path / "same").compared == 1
    with pytest.raises(sp.DamageError, match="does not hold") as caught:
        sp.verify(tmp_path / "a.gz", against=tmp_path / "other")
    assert problem in caught.value.report.differences[0].problem


def test_long_frames_give_their_windows_back(tmp_path):
    files.write(tmp_path, {"joined": through("zstd --long", bytes(17 << 20)) * 60})
    peak = "[line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0]"
    run = files.python("-c", f"import shardpress as sp; sp.verify('{tmp_path}/joined', device='cpu'); print({peak})")
    assert int(run.stdout) < 300 << 10


def test_a_window_past_the_limit_is_refused_by_name(read):
    with pytest.raises(sp.UnsupportedError, match="window of more than 2 GiB"):
        read(bytes.fromhex("28b52ffd 00b0") + bytes.fromhex("02001000") * 200 + bytes.fromhex("010000"))


def test_a_slash_asks_for_a_folder(tmp_path):
    files.write(tmp_path, {"a.gz": gzip.compress(DATA)})
    sp.decompress(tmp_path / "a.gz", f"{tmp_path}/new/")
    assert files.contents_of(tmp_path / "new") == {"a": DATA}
    assert sp.compress(tmp_path / "new/a", f"{tmp_path}/b.gz/", format="auto").names == ["a"]
