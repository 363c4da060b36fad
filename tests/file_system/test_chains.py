"""Datasets behind other file systems, and other file systems on top of a dataset. Every server is on loopback."""

import multiprocessing
import pickle
import re
import shutil
import traceback
from pathlib import Path

import fsspec
import pytest

import shardpress as sp
from shardpress.integrations.fsspec import pins
from tests.remote import servers
from tests.remote.conftest import KEY, SECRET
from tests.remote.test_http import serving
from tests.support import files, samples

DATA, ROOT = samples.mixed(200_000), "manifest.json"


def read(url, **options):
    """Read through a pickle, as a worker would."""
    pickled = pickle.dumps(fsspec.open(url, **options))
    pins._readers.clear()
    with pickle.loads(pickled) as file:
        return file.read()


def test_s3(s3):
    dd, url = pytest.importorskip("dask.dataframe"), f"{s3.url}/t.sp"
    for name, text in {"one": b"x\n1\n", "two": b"x\n5\n"}.items():
        source = files.write(Path("t"), {"a.csv": text, "b.csv": text})
        sp.compress(source, url, snapshot=name, storage_options=s3.options, device="cpu")
    table = dd.read_csv(f"shardpress://t/*.csv::{url}", storage_options={"s3": s3.options, "at": "one"})
    assert table.x.sum().compute() == 2
    assert read(f"shardpress://t/a.csv::{url}", **s3.options) == b"x\n5\n"
    s3.reset()
    fs = fsspec.filesystem("shardpress", fo=url, target_options=s3.options)
    assert fs.cat("t/b.csv") == b"x\n5\n"
    assert [path.split("/")[-1] for _, path, _ in s3.requests if not re.search("/shards/.*zst", path)] == [ROOT]
    with pytest.raises(FileNotFoundError, match="no dataset"):
        fsspec.open(f"shardpress://a::{s3.url}/none.sp", s3=s3.options)

    s3.interfere = lambda request, proceed: 403
    with pytest.raises(sp.StorageError) as refused:
        fsspec.filesystem("shardpress", fo=url, **s3.options)
    shown = f"{fs} {fs.open('t/b.csv')} {vars(fs)['_pin']} {traceback.format_exception(refused.value)}"
    assert url in repr(fs) and KEY not in shown and SECRET not in shown


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_s3_after_a_fork(s3):
    def check():
        assert fs.cat("t/a") == DATA

    sp.compress(files.write(Path("t"), {"a": DATA}), f"{s3.url}/t.sp", storage_options=s3.options, device="cpu")
    fs = fsspec.filesystem("shardpress", fo=f"{s3.url}/t.sp", **s3.options)
    check()
    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    child.join(30)
    child.kill()
    check()
    assert child.exitcode == 0


def test_http(stored, tmp_path):
    stored({"a": DATA})
    with serving(tmp_path) as server:
        server.habits["ranges"] = True
        assert read(f"shardpress://t/a::{server.url}/t.sp") == DATA


def test_ftp_with_a_password_in_the_url(stored, tmp_path):
    stored({"a": DATA})
    server = servers.FtpServer(tmp_path)
    try:
        address = server.url.rpartition("@")[2].removeprefix("ftp://")
        url = f"shardpress://t/a::ftp://{servers.USER}:{servers.PASSWORD}@{address}/t.sp"
        assert read(url) == DATA
        assert address in (shown := repr(fsspec.open(url).fs)) and servers.PASSWORD not in shown
    finally:
        server.stop()


def test_archives_on_either_side(stored):
    shutil.make_archive("t/inner", "zip", files.write(Path("plain"), {"a": DATA}))
    stored({"a": DATA})
    shutil.make_archive("outer", "zip", ".", "t.sp")
    assert read("shardpress://t/a::zip://t.sp::outer.zip") == DATA
    assert read("zip://a::shardpress://t/inner.zip::t.sp") == DATA
    assert read(f"shardpress://t/a::file://{Path.cwd()}/t.sp") == DATA


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_in_front(cache, stored):
    stored({"a": DATA})
    assert read(f"{cache}::shardpress://t/a::t.sp", **{cache: {"cache_storage": "cache"}}) == DATA


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_behind_keeps_shards_but_not_the_root(cache, s3, tmp_path):
    url, options = f"{s3.url}/t.sp", {"s3": s3.options, cache: {"cache_storage": str(tmp_path / "cache")}}
    for name, data in {"one": DATA, "two": DATA[::-1]}.items():
        sp.compress(files.write(Path("t"), {"a": data}), url, snapshot=name, storage_options=s3.options, device="cpu")
        assert read(f"shardpress://t/a::{cache}::{url}", **options) == data
    s3.reset()
    assert read(f"shardpress://t/a::{cache}::{url}", **options) == data
    assert {path.split("/")[-1] for method, path, _ in s3.requests if method == "GET" and "/t.sp/" in path} == {ROOT}
