"""The shortcut for a file on tmpfs gives the same bytes and errors as write(), and leaves no pages over."""

import errno
import gzip
import os
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.zstd import frames
from shardpress.engine.context import JobContext
from shardpress.engine.head_start import HeadStart
from shardpress.operations.single_file import drafts
from tests.single_file import streams
from tests.support import backends, samples
from tests.support.lanes import use_executor

DATA = np.random.default_rng(0).bytes(5 << 20)


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setattr(drafts, "usable_cores", lambda: 4)
    monkeypatch.setattr(drafts, "LEAST_MAPPED_NBYTES", 100)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name)


@pytest.fixture
def written(monkeypatch):
    """Gets the sizes of what is left to write()."""
    sizes, write_all = [], drafts.write_all
    monkeypatch.setattr(drafts, "write_all", lambda *given: (sizes.extend(map(len, given[-1])), write_all(*given)))
    return sizes


@pytest.fixture
def reserved(monkeypatch):
    """Is set once pages were allocated."""
    event, allocate = threading.Event(), os.posix_fallocate
    monkeypatch.setattr(os, "posix_fallocate", lambda *given: (allocate(*given), event.set()))
    return event


def fill(path, pieces):
    with path.open("wb") as file, closing(drafts.Draft(file.fileno(), "name", JobContext("job").tracker)) as write:
        for piece in pieces:
            write([piece])
    return path.read_bytes()


def test_pieces_start_and_end_anywhere_in_a_stripe(folder, written):
    pieces = [DATA[-size:] for size in (2 << 20, 7, 4089, len(DATA), 99, 100, (1 << 20) - 4295, (2 << 20) + 1)]
    assert fill(folder / "file", pieces) == b"".join(pieces)
    if written[0] != 7:
        pytest.skip("this kernel cannot populate a mapping")
    assert written == [7, 99]


@pytest.mark.parametrize("failing", ["os.posix_fallocate", "mmap.mmap", "a stripe"])
def test_write_takes_over_from_a_shortcut_that_fails(folder, written, monkeypatch, failing):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "full")

    def pieces():
        yield DATA[:5000]
        if failing == "a stripe":
            monkeypatch.setattr(drafts, "for_each", lambda *_, **__: np.array([0, errno.EFAULT]))
        else:
            monkeypatch.setattr(failing, fail)
        yield from (DATA, DATA[:999])

    assert fill(folder / "file", pieces()) == DATA[:5000] + DATA + DATA[:999]
    assert written[-2:] == [len(DATA), 999]


def test_a_promise_takes_no_more_than_the_budget_and_is_given_back(folder, reserved, monkeypatch):
    monkeypatch.setenv("SHARDPRESS_MEMORY", "16MiB")
    with (path := folder / "file").open("wb") as file:
        with closing(drafts.Draft(file.fileno(), "name", JobContext("job").tracker)) as write:
            with write.expecting(1 << 64):
                assert reserved.wait(60)
            assert 0 < path.stat().st_size <= 16 << 20
            write([DATA[:5000]])
        assert path.read_bytes() == DATA[:5000] and path.stat().st_blocks * 512 < 4 << 20


@pytest.mark.parametrize("name", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("emulator", "gpu")])
def test_a_stream_that_promises_too_much_leaves_only_its_content(folder, reserved, monkeypatch, name):
    def decompress(stored, **options):
        (folder / "stored").write_bytes(stored)
        reserved.clear()
        return sp.decompress(folder / "stored", folder / "out", device="gpu", overwrite=True, **options)

    streams.stream_everything(monkeypatch.setattr)
    use_executor(monkeypatch, backends.device_named(name), 1, 256 << 10)
    monkeypatch.setattr(HeadStart, "wait_for_gpu", lambda start: reserved.wait(60) and start.executor)
    cut = frames.long_header(4096, 1 << 20) + (1000 << 3 | 2).to_bytes(3, "little") + b"x"
    with pytest.raises(sp.DamageError, match="cut short"):
        decompress(cut)
    assert os.listdir(folder) == ["stored"]
    with pytest.raises(sp.DamageError) as caught:
        decompress(cut, salvage=True)
    assert Path(caught.value.report.salvaged[0]).read_bytes() == b"x" * 1000
    content = samples.mixed(20_000)
    assert decompress(gzip.compress(content) + b"??\x10\0", allow_trailing=True).streamed_size == 0
    assert (folder / "out").read_bytes() == content
