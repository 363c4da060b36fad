import filecmp
import os
import socket

import numpy as np
import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.pages import shrink_pages


@pytest.mark.parametrize("options", [{}, {"chunk_size": 1000, "shard_size": "100KB"}])
def test_an_awkward_tree_comes_back_whole(tmp_path, device, options):
    source = files.awkward_tree(tmp_path / "a" / "data")
    report = sp.compress(source, tmp_path / "ds", device=device, **options).report
    assert (report.devices == ["cpu"]) == (device == "cpu")
    assert sp.verify(tmp_path / "ds", against=source, device=device).compared == report.entries
    for reader in {device, "cpu"}:
        sp.decompress(tmp_path / "ds", tmp_path / reader, device=reader)
        assert os.listdir(tmp_path / reader) == ["data"]
        assert files.snapshot(tmp_path / reader / "data") == files.snapshot(source)


@pytest.mark.parametrize("contents", [{}, {"empty": b""}])
def test_a_dataset_without_bytes(tmp_path, device, contents):
    (tmp_path / "data").mkdir()
    sp.compress(files.write(tmp_path / "data", contents), tmp_path / "ds", device=device)
    assert sp.verify(tmp_path / "ds", device=device).size == 0
    sp.decompress(tmp_path / "ds", tmp_path / "out", device=device)
    assert files.snapshot(tmp_path / "out/data") == files.snapshot(tmp_path / "data")


# The head and tail, and four records' headers. Those of a zstd frame and its block take 9 to 12 bytes.
@pytest.mark.parametrize(("codec", "least", "most"), [("lz4", 11 + 4 * 4, 11 + 4 * 4), ("zstd", 9 + 4 * 9, 9 + 4 * 12)])
def test_incompressible_data_grows_by_its_framing_alone(tmp_path, device, codec, least, most):
    data = samples.noise(np.random.default_rng(0), 3 * 65536 + 1)
    source = files.write(tmp_path / "data", {"noise": data})
    dataset = sp.compress(source, tmp_path / "ds", codec=codec, chunk_size=65536, device=device)
    assert least <= dataset.report.stored_size - len(data) <= most
    assert sp.open(tmp_path / "ds", device=device).read("data/noise") == data


def test_shard_bytes_depend_on_neither_lanes_nor_batches(tmp_path, device, monkeypatch):
    source = files.write(tmp_path / "data", {"mixed": samples.mixed(400_000)})
    options = {"chunk_size": 1024, "shard_size": 300 * 1024, "device": device}
    sp.compress(source, tmp_path / "one", **options)
    monkeypatch.setattr("shardpress.engine.pipeline.MAX_BATCH_CHUNKS", 7)
    sp.compress(source, tmp_path / "two", **options)
    one, two = ([path.read_bytes() for path in files.shards_of(tmp_path / name)] for name in ("one", "two"))
    assert one == two and len(one) == 2


def test_sockets_and_fifos_are_skipped_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path / "data", {"file": b"x"}))
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("plug")
        dataset = sp.compress(".", tmp_path / "ds")
    assert [entry.name for entry in dataset.entries()] == ["data", "data/file"]
    assert sorted(dataset.report.warnings) == [
        f"skipped the FIFO '{tmp_path}/data/pipe'",
        f"skipped the socket '{tmp_path}/data/plug'",
    ]


def test_attrs(tmp_path):
    source = files.write(tmp_path / "data", {"a": b"1", "b": b"2"})
    attrs = {"run": 7, "nested": {"ünï": [1.5, None, True]}}
    sp.compress(source, tmp_path / "ds", attrs=attrs, entry_attrs={"data/b": {"unit": "K"}})
    dataset = sp.open(tmp_path / "ds")
    assert (dataset.attrs, dataset.entry("data/a").attrs, dataset.entry("data/b").attrs) == (attrs, None, {"unit": "K"})


def test_many_pages(tmp_path, monkeypatch):
    shrink_pages(monkeypatch, in_root=2, in_page=4, leaf_rows=3)
    source = files.awkward_tree(tmp_path / "data")
    dataset = sp.compress(source, tmp_path / "ds", chunk_size=4096, shard_size=32768)
    assert len(list((tmp_path / "ds/pages").glob("*-shards-*"))) == 2 * (5 + 2)
    assert files.read_all(tmp_path / "ds")["data/deep/er/mixed"] == (source / "deep/er/mixed").read_bytes()
    assert all(dataset.entry(entry.name) == entry and entry.name + "!" not in dataset for entry in dataset.entries())
    assert sp.verify(tmp_path / "ds", against=source).strays == []


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_file_over_4_gib_in_one_shard(tmp_path, device):
    marks = {offset: samples.mixed(100_000, offset) for offset in (0, (1 << 31) - 50, (1 << 32) - 50, 4_400_000_000)}
    with open(tmp_path / "big", "wb") as file:
        for offset, data in marks.items():
            os.pwrite(file.fileno(), data, offset)
    dataset = sp.compress(tmp_path / "big", tmp_path / "ds", shard_size="8GiB", device=device)
    assert {offset: dataset.read("big", offset, 100_000) for offset in marks} == marks
    sp.decompress(tmp_path / "ds", tmp_path / "out", device=device)
    assert filecmp.cmp(tmp_path / "big", tmp_path / "out/big", shallow=False)
    (tmp_path / "out/big").unlink()
