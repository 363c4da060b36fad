"""Which snapshot a file system shows: after later jobs, in pickles, and in other threads and processes."""

import importlib.util
import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from dask.base import tokenize

import shardpress as sp
from shardpress.integrations.fsspec import pins, read_ahead
from tests.support import files, samples

CONTENTS = {f"{number:02}": samples.mixed(150_000, number) for number in range(12)}


def read(url, **options):
    with fsspec.open(url, **options) as file:
        return file.read()


def unpickled_elsewhere(pickled):
    """As in a process that has not opened the dataset."""
    pins._readers.clear()
    return pickle.loads(pickled)


def test_a_url_is_never_stale(stored, monkeypatch):
    url, old = "shardpress://t/a::t.sp", stored({"a": b"1"}, snapshot="one")
    assert read(url) == b"1"
    assert stored({"a": b"2"}, snapshot="two").snapshot == "two"
    assert (read(url), read(url, at="one"), old.cat("t/a"), old.snapshot) == (b"2", b"1", b"1", "one")
    stored({"a": b"3"}, overwrite=True)
    assert read(url) == b"3"
    shutil.rmtree("t.sp")
    stored({"a": b"4"})
    assert read(url) == b"4"
    monkeypatch.chdir(files.write(Path("other"), {"t/a": b"5"}))
    sp.compress("t", "t.sp", device="cpu")
    assert read(url) == b"5"


def test_tokens_change_with_the_data(stored):
    one = stored({"same": b"1", "changed": b"1"}, snapshot="one")
    assert one == fsspec.filesystem("shardpress", fo=Path("t.sp").absolute(), at="one")
    before = os.stat("t/changed")
    Path("t/changed").write_bytes(b"2")
    os.utime("t/changed", ns=(before.st_atime_ns, before.st_mtime_ns))
    two = stored({}, snapshot="two")
    assert one != two and tokenize(one) != tokenize(two) and tokenize(one) == tokenize(pickle.loads(pickle.dumps(one)))
    assert one.ukey("t/same") == two.ukey("t/same") != two.ukey("t/changed")
    assert one.checksum("t/changed") != two.checksum("t/changed") and one.checksum("t") != two.checksum("t")


def test_a_pickle_keeps_its_snapshot_and_place(stored, monkeypatch):
    fs = stored({"a": b"first"}, snapshot="one")
    (file := fs.open("t/a")).read(2)
    pickled = pickle.dumps((fs, file, fsspec.open("shardpress://t/a::t.sp", "rt")))
    stored({"a": b"second"}, snapshot="two")
    assert fsspec.AbstractFileSystem.from_json(fs.to_json()).cat("t/a") == b"first"
    monkeypatch.chdir("t")
    copy, file, lazy = unpickled_elsewhere(pickled)
    assert (copy, copy.cat("t/a"), file.read(), lazy.open().read()) == (fs, b"first", b"rst", "first")


@pytest.mark.parametrize("loss", ["overwritten", "forgotten", "deleted"])
def test_a_pickle_of_a_lost_snapshot_says_so(loss, stored):
    pickled = pickle.dumps(stored({"a": b"1"}, snapshot="one"))
    if loss == "overwritten":
        stored({"a": b"2"}, snapshot="one", overwrite=True)
    elif loss == "forgotten":
        stored({"a": b"2"}, snapshot="two")
        sp.forget("t.sp", ["one"])
    else:
        shutil.rmtree("t.sp")
    copy = unpickled_elsewhere(pickled)
    with pytest.raises(sp.StorageError, match=r"was replaced|cannot open a pickled"):
        copy.exists("t/a")


def test_it_outlives_an_append(stored):
    fs = stored({"a": b"1"})
    pickled = pickle.dumps(fs)
    sp.compress(files.write(Path("u"), {"b": b"2"}), "t.sp", append=True, device="cpu")
    assert fs.cat("t/a") == unpickled_elsewhere(pickled).cat("t/a") == b"1"


def check_all(fs):
    for name, data in CONTENTS.items():
        with fs.open(f"t/{name}") as file:
            assert file.read(70_000) + file.read() == data
    assert list(fs.cat("t/*").values()) == list(CONTENTS.values())
    return True


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_forks_while_threads_read(stored):
    fs, stop = stored(CONTENTS, chunk_size=1 << 18, shard_size=1 << 19), threading.Event()

    def read_on():
        while check_all(fs) and not stop.is_set():
            pins._readers.clear()
            check_all(fsspec.filesystem("shardpress", fo="t.sp"))

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read_on) for _ in range(3)]
        children = [multiprocessing.get_context("fork").Process(target=check_all, args=[fs]) for _ in range(6)]
        try:
            for child in children:
                child.start()
        finally:
            stop.set()
    for child in children:
        child.join(30)
        child.kill()
    assert [child.exitcode for child in children] == [0] * 6 and not any(reader.exception() for reader in readers)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_reads_on_without_the_thread_that_reads_ahead(stored, monkeypatch):
    data, begun, resume, fill = CONTENTS["00"], threading.Event(), threading.Event(), read_ahead.fill

    def held_up(*arguments):
        if threading.current_thread() is not threading.main_thread() and not begun.is_set():
            begun.set()
            resume.wait(60)
        fill(*arguments)

    def read_rest():
        assert b"".join(iter(lambda: file.read(1000), b"")) == data[500:]

    monkeypatch.setattr(read_ahead, "fill", held_up)
    monkeypatch.setattr(read_ahead, "FIRST_WINDOW_NBYTES", 70_000)
    monkeypatch.setattr(read_ahead, "LEAST_EARLY_NBYTES", 0)
    with stored({"a": data}).open("t/a") as file:
        assert file.read(500) == data[:500] and begun.wait(30)
        (child := multiprocessing.get_context("fork").Process(target=read_rest)).start()
        child.join(30)
        child.kill()
        resume.set()
        read_rest()
    assert child.exitcode == 0


LOADER = """
import fsspec, torch.utils.data

class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.fs = fsspec.filesystem("shardpress", fo="t.sp")
        self.names, self.file = self.fs.glob("t/*"), self.fs.open("t/00")
        self.file.read(100_000)

    def __len__(self):
        return len(self.names)

    def __getitem__(self, number):
        self.file.seek(number)
        return self.fs.cat_file(self.names[number]), self.file.read(9)

samples = Samples()
loader = torch.utils.data.DataLoader(samples, None, num_workers=2, multiprocessing_context="fork", timeout=60)
expected = [open(name, "rb").read() for name in samples.names]
for epoch in range(2):
    assert list(map(tuple, loader)) == [(data, expected[0][at : at + 9]) for at, data in enumerate(expected)]
print(len(expected))
"""


def test_the_workers_of_a_data_loader(stored):
    """The script does not import shardpress, so fsspec must find it."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    stored(CONTENTS)
    run = files.python("-c", LOADER, cwd=".")
    assert run.stdout.split() == ["12"], run.stderr
