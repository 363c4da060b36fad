"""`sp.open_file`, as other libraries use it."""

import gzip
import io
import tarfile

import numpy as np
import pandas as pd
import pytest

import shardpress as sp
from shardpress.engine.devices import EXECUTORS
from tests.support import files, samples
from tests.support.lanes import use_executor
from tests.support.stock import through

DATA = samples.mixed(300_000)
TABLE = pd.DataFrame({"n": range(3000), "name": [f"zé{number % 7}" for number in range(3000)]})


@pytest.fixture
def opened(tmp_path):
    def opened(stored, device="cpu", **options):
        (path := tmp_path / f"stored{len(list(tmp_path.iterdir()))}.gz").write_bytes(stored)
        return sp.open_file(path, device=device, **options)

    return opened


@pytest.mark.parametrize("command", ["gzip", "zstd", "lz4", "lz4 -q -BD -B4"])
def test_pandas_and_text(opened, device, command):
    stored = through(command, (text := TABLE.to_csv(index=False)).encode())
    with opened(stored, device) as file:
        assert pd.read_csv(file).equals(TABLE)
    with io.TextIOWrapper(opened(stored, device), "utf-8") as file:
        assert list(file) == text.splitlines(keepends=True)


@pytest.mark.parametrize("mode", ["r", "r|"])
def test_tarfile(opened, tmp_path, mode):
    contents = {"a": DATA * 5, "b": b"", "c": DATA[:99]}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name in contents:
            archive.add(files.write(tmp_path / "in", contents) / name, name)
    with opened(packed.getvalue()) as file, tarfile.open(fileobj=file, mode=mode) as archive:
        members = reversed(archive.getmembers()) if mode == "r" else archive
        assert {member.name: archive.extractfile(member).read() for member in members} == contents


def test_reads_and_seeks_equal_those_of_the_content(opened):
    rng, plain = np.random.default_rng(0), io.BytesIO(content := DATA * 12)
    with opened(gzip.compress(content, 1)) as file:
        for offset, nbytes in rng.integers(len(content), size=(20, 2)).tolist():
            assert file.seek(offset) == plain.seek(offset)
            assert (file.read(nbytes // 9), file.readline()) == (plain.read(nbytes // 9), plain.readline())
            assert file.readinto(buffer := bytearray(999)) == plain.readinto(expected := bytearray(999))
            assert (buffer, file.tell()) == (expected, plain.tell())
        assert (file.seek(-5, io.SEEK_END), file.read(), file.read(1)) == (len(content) - 5, content[-5:], b"")


@pytest.mark.parametrize(("cut", "tail", "kind"), [(None, b"\r\n", sp.TrailingBytesError), (-4, b"", sp.DamageError)])
def test_it_raises_after_the_last_good_byte(opened, device, cut, tail, kind):
    stored = gzip.compress(DATA[:9000])[:cut] + tail
    with opened(stored, device) as file:
        assert file.read(1 << 20) == DATA[:9000]
        for read in (file.read, file.readline, lambda: file.read(1)):
            with pytest.raises(kind, match=r"stored0\.gz"):
                read()
    with pytest.raises(kind), opened(stored, device) as file:  # whoever takes a short read for the end is told too
        file.read(1 << 20)
    with pytest.raises(kind), opened(stored, device) as file:
        file.read()


def test_trailing_bytes_can_be_allowed(opened, caplog):
    with opened(gzip.compress(DATA) + b"<html>", allow_trailing=True) as file:
        assert file.read() == DATA
    assert "may be cut or damaged" in caplog.text


def test_a_reader_that_stops_near_the_end_is_told_of_damage(opened):
    with pytest.raises(sp.DamageError, match="checksum"), opened(through("lz4", DATA)[:-1] + b"?") as file:
        file.read(len(DATA) - 9000)


def test_a_file_that_was_replaced_is_not_read_again(opened, tmp_path):
    with opened(gzip.compress(DATA * 9, 1)) as file:
        file.seek(0, io.SEEK_END)
        (files.write(tmp_path, {"other": gzip.compress(b"other")}) / "other").replace(tmp_path / "stored0.gz")
        with pytest.raises(sp.StorageError, match="changed"):
            file.seek(0)


def test_forks_and_exits_while_threads_decode(tmp_path):
    files.write(tmp_path, {"a.gz": gzip.compress(np.random.default_rng(0).bytes(9 << 20), 0)})
    script = f"""if True:
        import os, sys, threading, shardpress as sp
        from shardpress.operations.single_file import pulling
        pulling.usable_cores = lambda: 4
        file = sp.open_file({str(tmp_path / "a.gz")!r}, device="cpu")
        file.read(9)
        if not os.fork():
            try:
                file.read()
            except sp.UsageError:
                sys.exit(7)
        threading.Thread(target=file.read, daemon=True).start()
        print(os.waitstatus_to_exitcode(os.wait()[1]), "rapidgzip" in sys.modules)
    """
    run = files.python("-c", script)
    assert (run.returncode, run.stdout) == (0, "7 True\n"), run.stderr


def test_idle_files_hold_up_no_job_and_no_other_file(opened, tmp_path, device, monkeypatch):
    monkeypatch.setattr("shardpress.engine.memory.PATIENCE_SECONDS", 1e9)
    use_executor(monkeypatch, EXECUTORS.get(device).device, lanes=2, batch_nbytes=256 << 10, budget_nbytes=5 << 20)
    many = [opened(gzip.compress(DATA[number:2000]), device) for number in range(6)]
    assert [file.read(5) for file in many] == [DATA[number:][:5] for number in range(6)]
    assert sp.verify(tmp_path / "stored0.gz", device=device).size == 2000
    for file in many:
        file.close()


@pytest.mark.parametrize("command", ["gzip", "zstd", "lz4"])
@pytest.mark.parametrize("first", [0, 10])
def test_device_buffers(opened, device, command, first):
    with opened(through(command, DATA), device) as file:
        if device == "cpu":
            with pytest.raises(sp.UsageError, match="no device buffers"):
                next(file.device_buffers())
            return
        start, buffers = file.read(first), list(file.device_buffers())
        assert (file.tell(), file.read()) == (len(DATA), b"")
    assert start + b"".join(EXECUTORS.get("gpu").device.to_host(buffer).tobytes() for buffer in buffers) == DATA


def test_what_is_no_compressed_file_is_refused_at_once(opened, tmp_path):
    with pytest.raises(sp.DamageError, match="no compressed file"):
        opened(b"plain text")
    with pytest.raises(sp.StorageError, match="absent"):
        sp.open_file(tmp_path / "absent.gz")


def test_a_url():
    import fsspec

    fsspec.filesystem("memory").pipe("/opened/a.gz", gzip.compress(DATA))
    with sp.open_file("memory://opened/a.gz") as file:
        assert file.read() == DATA
