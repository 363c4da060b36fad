"""The files that we write, as stock tools see them."""

import io
import lzma
import os
import stat
import struct
import subprocess
import threading
import zlib

import cramjam
import lz4.frame
import numpy as np
import pytest
import zstandard

import shardpress as sp
from benchmarks import texts
from shardpress.cuda.device import HOST
from shardpress.engine.devices import EXECUTORS
from tests.support import files, samples
from tests.support.lanes import use_executor
from tests.support.stock import stock_program, through

STOCK_READERS = {
    ".zst": [lambda data: through("zstd -d", data), zstandard.decompress],
    ".gz": [lambda data: through("gzip -d", data), lambda data: zlib.decompress(data, 31)],
    ".bgz": [lambda data: through("gzip -d", data), lambda data: through("bgzip -d", data)],
    ".lz4": [lambda data: through("lz4 -d", data), lz4.frame.decompress],
    ".sz": [lambda data: bytes(cramjam.snappy.decompress(data))],
}
CONTENTS = [
    b"",
    b"x",
    b"thirty-three bytes of plain text.",
    np.random.default_rng(0).bytes(131_073),
    samples.mixed(200_001),
]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write(tmp_path, {"data": samples.mixed(100_000)})


@pytest.mark.parametrize("suffix", STOCK_READERS)
def test_stock_tools_and_we_read_it(write, read, device, suffix):
    for content in CONTENTS:
        stored = write(content, suffix, device, **({"chunk_size": 70_000} if suffix in (".zst", ".gz") else {}))
        assert len(stored) < len(content) * 1.001 + 100
        assert [stock(stored) for stock in STOCK_READERS[suffix]] == [content] * len(STOCK_READERS[suffix])
        back, report = read(stored)
        assert (back, report.stored_size) == (content, len(stored))


@pytest.mark.parametrize("suffix", [".zst", ".gz"])
@pytest.mark.parametrize("level", [1, 9])
def test_a_piece_inherits_nothing_from_the_one_before(write, device, suffix, level):
    """Each starts with repeats at the distances that a new frame remembers, and ends with others."""
    rng = np.random.default_rng(0)
    pieces = [(rng.bytes(period) * 99)[:99] + samples.text(rng, 901) for period in (1, 4, 8, 3) * 3]
    stored = write(b"".join(pieces), suffix, device, chunk_size=1000, level=level)
    assert [stock(stored) for stock in STOCK_READERS[suffix]] == [b"".join(pieces)] * 2


@pytest.mark.parametrize(("suffix", "command", "most"), [(".gz", "gzip -6", 1.01), (".zst", "zstd -3", 1.03)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_size_is_about_that_of_the_stock_tool(write, test_data, device, suffix, command, most):
    for content in (
        lzma.decompress((test_data / "corpus/mixed.bin.xz").read_bytes()),
        texts.fastq(3 << 20),
        texts.logs(9 << 20),
    ):
        assert len(write(content, suffix, device)) <= most * len(through(command, content))


@pytest.mark.parametrize("suffix", [".zst", ".gz"])
def test_a_pipe_becomes_one_stream_too(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CONTENTS[4])))
    sp.compress("-", f"a{suffix}", format="file", chunk_size=9999)
    decoder = zlib.decompressobj(31) if suffix == ".gz" else zstandard.ZstdDecompressor().decompressobj()
    assert (decoder.decompress((tmp_path / f"a{suffix}").read_bytes()), decoder.eof) == (CONTENTS[4], True)


@pytest.mark.parametrize("codec", ["gzip", "deflate", "zlib"])
def test_each_deflate_shard_is_whole_bgzf(tmp_path, device, codec):
    content = CONTENTS[3] + CONTENTS[4][:70_000]
    sp.compress(files.write(tmp_path, {"file": content}) / "file", "ds", codec=codec, shard_size=140_000, device=device)
    shards = files.shards_of("ds")
    assert [path.suffix for path in shards] == [".gz"] * 2
    assert b"".join(through("bgzip -d", path.read_bytes()) for path in shards) == content
    assert all(path.read_bytes().endswith(through("bgzip", b"")) for path in shards)
    assert through("gzip -d", b"".join(path.read_bytes() for path in shards)) == content


def test_bgzip_indexes_it_and_seeks(write, device):
    write(CONTENTS[4], ".gz", device, seekable=True)
    subprocess.run([stock_program("bgzip"), "--reindex", "written.gz"], check=True)
    assert (
        subprocess.check_output(["bgzip", "-b", "130000", "-s", "2000", "written.gz"]) == CONTENTS[4][130_000:132_000]
    )


def test_the_seek_table_finds_every_frame_and_each_has_a_checksum(write, device):
    stored = write(CONTENTS[4], ".zst", device, chunk_size=50_000, seekable=True)
    count, flags, magic = struct.unpack("<IBI", stored[-9:])
    table_at = len(stored) - 9 - 8 * count - 8
    assert (count, flags, magic) == (6, 0, 0x8F92EAB1)
    assert struct.unpack_from("<II", stored, table_at) == (0x184D2A5E, 8 * count + 9)
    at = offset = 0
    for stored_size, size in struct.iter_unpack("<II", stored[table_at + 8 : -9]):
        if size:
            frame = stored[at : at + stored_size]
            assert zstandard.get_frame_parameters(frame).has_checksum
            assert zstandard.decompress(frame) == CONTENTS[4][offset : offset + size]
        at, offset = at + stored_size, offset + size
    assert (at, offset) == (table_at, len(CONTENTS[4]))


@pytest.mark.parametrize("suffix", STOCK_READERS)
def test_the_bytes_do_not_depend_on_the_lanes(write, monkeypatch, suffix):
    expected = write(CONTENTS[4], suffix, chunk_size=1000)
    use_executor(monkeypatch, HOST, lanes=7, batch_nbytes=9000)
    assert write(CONTENTS[4], suffix, chunk_size=1000) == expected


def test_jobs_that_share_few_lanes_all_end(monkeypatch):
    use_executor(monkeypatch, HOST, lanes=3, batch_nbytes=4000)
    jobs = [sp.submit("data", f"{n}.gz", format="file", chunk_size=256, device="cpu") for n in range(6)]
    assert [job.result(60).size for job in jobs] == [100_000] * 6
    assert sp.get_job(jobs[0].id).result() == jobs[0].result()


def test_permissions_and_time_go_there_and_back():
    os.chmod("data", 0o640)
    os.utime("data", ns=(0, 1_234_567_890_123))
    sp.compress("data", "new/folder/data.tgz", format="file")
    report = sp.decompress("new/folder/data.tgz", "new")
    assert report.out == os.path.abspath("new/data.tar")
    for status in map(os.stat, ["new/folder/data.tgz", "new/data.tar"]):
        assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o640, 1_234_567_890_123)


@pytest.mark.parametrize(
    ("source", "dest", "options", "error", "message"),
    [
        ("data", "a.gz", {"chunk_size": "5MiB"}, sp.UsageError, "gzip must be from 256 B to 4 MiB"),
        ("data", "a.lz4", {"seekable": True}, sp.UsageError, "--seekable is for zstd and gzip"),
        ("data", "a", {"seekable": True, "format": "dataset"}, sp.UsageError, "is for a single file"),
        ("data", "a.bgz", {"chunk_size": "64KiB"}, sp.UsageError, "gzip must be from 256 B to 65280 B, not 64KiB"),
        ("data", "a.sz", {"chunk_size": 65537}, sp.UsageError, "snappy must be from 256 B to 64 KiB"),
        ("data", "a.lz4", {"chunk_size": "5MiB"}, sp.UsageError, "lz4 must be from 256 B to 4 MiB"),
        ("data", "a.gz", {"codec": "zstd"}, sp.UsageError, r"named for gzip, but zstd writes \.zst"),
        ("data", "a.zz", {"codec": "zlib"}, sp.UsageError, "zlib has no file format of its own; choose gzip"),
        ("data", "a.gz", {"append": True}, sp.UsageError, "only a dataset takes --append"),
        ("data", "a.gz", {"workers": 2}, sp.UsageError, "only a dataset takes a cluster"),
        ("data", "a.gz", {"format": "tape"}, sp.UsageError, "format must be one of"),
        (["data", "old"], "a.gz", {}, sp.UsageError, "one source, not 2"),
        (".", "a.gz", {}, sp.UsageError, "is a folder"),
        ("data", "data", {"overwrite": True}, sp.UsageError, "both the input and the output"),
        ("absent", "a.gz", {}, sp.StorageError, "No such file"),
        ("data", "old", {}, sp.StorageError, "already exists"),
        ("data", ".", {"overwrite": True}, sp.StorageError, "never replaced"),
        ("data", "/dev/full", {}, sp.StorageError, "No space left"),
    ],
)
def test_refusals_change_nothing(tmp_path, source, dest, options, error, message):
    before = files.contents_of(files.write(tmp_path, {"old": b"kept"}))
    with pytest.raises(error, match=message):
        sp.compress(source, dest, **{"format": "file", **options})
    assert files.contents_of(tmp_path) == before


def test_a_source_that_changes_replaces_nothing(tmp_path, monkeypatch):
    files.write(tmp_path, {"old.gz": b"kept"})
    get = EXECUTORS.get
    monkeypatch.setattr(EXECUTORS, "get", lambda choice: os.utime("data", (1, 1)) or get(choice))
    with pytest.raises(sp.StorageError, match="changed while it was being read"):
        sp.compress("data", "old.gz", format="file", overwrite=True)
    assert (sorted(os.listdir()), (tmp_path / "old.gz").read_bytes()) == (["data", "old.gz"], b"kept")


def test_a_file_that_appears_meanwhile_is_kept(tmp_path, monkeypatch):
    get = EXECUTORS.get
    monkeypatch.setattr(EXECUTORS, "get", lambda choice: files.write(tmp_path, {"a.gz": b"kept"}) and get(choice))
    with pytest.raises(sp.StorageError, match="already exists"):
        sp.compress("data", "a.gz", format="file")
    assert (sorted(os.listdir()), (tmp_path / "a.gz").read_bytes()) == (["a.gz", "data"], b"kept")


def test_too_many_chunks_for_a_seek_table_are_refused_at_once():
    os.truncate("data", 256 << 27)
    with pytest.raises(sp.UsageError, match="use a larger chunk size"):
        sp.compress("data", "a.zst", format="file", chunk_size=256, seekable=True)
    assert os.listdir() == ["data"]


def test_a_fifo_is_waited_for_and_the_wait_can_be_cancelled(tmp_path):
    os.mkfifo("fifo")
    silent = sp.submit("fifo", "never.gz", format="file")
    assert not silent.wait(0.3) and silent.cancel()
    assert sorted(os.listdir()) == ["data", "fifo"]

    job = sp.submit("fifo", "a.gz", format="file")
    threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[CONTENTS[4]]).start()
    assert job.result().size == len(CONTENTS[4])
    assert through("gzip -d", (tmp_path / "a.gz").read_bytes()) == CONTENTS[4]


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        ("data", {}, 'needs format="file"'),
        ("data", {"format": "auto", "attrs": {"a": 1}}, "only a dataset takes --attr"),
        ("dat*", {"format": "auto"}, "holds only one file"),
        ("data", {"format": "dataset"}, None),
    ],
)
def test_a_dataset_may_still_have_a_files_suffix(caplog, source, options, reason):
    assert sp.compress(source, "a.zst", **options).names == ["data"]
    assert reason in caplog.text if reason else not caplog.text
    caplog.clear()
    assert sp.compress("data", "a.zst", format="auto", overwrite=True).names == ["data"]
    assert sp.verify("a.zst").format == "dataset" and not caplog.text


def test_python_takes_a_dash_for_a_name_unless_told_otherwise(tmp_path, caplog):
    assert sp.compress("data", "-").names == ["data"] and 'format="file"' in caplog.text
    os.rename("-", "ds")
    sp.decompress("ds", "-")
    assert os.listdir("-") == ["data"]


def test_a_fifo_that_is_not_read_does_not_hold_up_a_cancel(tmp_path):
    os.mkfifo("fifo")
    files.write(tmp_path, {"noise": CONTENTS[3] * 40})
    unopened = sp.submit("noise", "fifo", codec="snappy")
    assert not unopened.wait(0.3) and unopened.cancel()
    unread = sp.submit("noise", "fifo", codec="snappy")
    with open("fifo", "rb") as reader:
        assert reader.read(10).endswith(b"sNaPpY") and not unread.wait(0.3) and unread.cancel()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_group_gains_nothing(monkeypatch):
    os.chown("data", 1234, 4321)
    os.chmod("data", 0o674)
    sp.compress("data", "kept.gz", format="file")
    monkeypatch.setattr(os, "fchown", lambda *arguments: os.close(-1))
    sp.compress("data", "own.gz", format="file")
    found = [
        (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) for status in map(os.stat, ["kept.gz", "own.gz"])
    ]
    assert found == [(1234, 4321, 0o674), (0, os.getegid(), 0o644)]
