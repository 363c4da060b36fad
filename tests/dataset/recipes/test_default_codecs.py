"""What a job gets that names no codec: auto for arrays and safetensors files, and zstd for other files."""

import io
import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from shardpress.integrations import safetensors
from shardpress.native.texts import Texts
from shardpress.sources.tensor_files import are_tensor_names
from tests.support import files, samples
from tests.support.arrays import bits_of, sizes_by_dtype
from tests.support.steps import Steps
from tests.support.stock import through

stock = pytest.importorskip("safetensors.numpy")

TEXT = samples.text(np.random.default_rng(0), 30_000)
ZSTD = {("zstd", 3)}


def weights(count=100_000, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, count).astype(ml_dtypes.bfloat16)


WEIGHTS = weights()
MODEL = stock.save({"w": WEIGHTS})


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    model = {"model/config.json": TEXT, "model/model.safetensors": MODEL, "model/vocab.txt": TEXT[::-1]}
    monkeypatch.chdir(files.write(tmp_path, model | {"notes": TEXT[:999]}))


def codecs_of(dataset):
    return {(recipe["codec"]["name"], recipe["codec"]["options"].get("level")) for recipe in dataset.info()["recipes"]}


def typed_nbytes(dataset):
    return sizes_by_dtype(dataset).get("bfloat16", 0)


def shards_of(dest):
    return [Path(file).read_bytes() for file in sp.open(dest).info(shards=True)["shard_files"]]


@pytest.mark.parametrize("source", [WEIGHTS, {"model": {"w": WEIGHTS}, "step": 1}, "model/model.safetensors"])
def test_tensors_get_auto(source):
    dataset = sp.compress(source, "ds", device="cpu")
    assert (dataset.report.codec, typed_nbytes(dataset)) == ("auto", WEIGHTS.nbytes)
    sp.compress(source, "named", codec="auto", device="cpu")
    assert shards_of("ds") == shards_of("named")


@pytest.mark.parametrize("snapshot", [None, "first"])
def test_the_other_files_of_a_model_keep_zstd(snapshot):
    dataset = sp.compress("model", "ds", snapshot=snapshot, device="cpu")
    assert through("zstd -d", shards_of("ds")[0]) == TEXT + TEXT[::-1]
    assert typed_nbytes(dataset) == WEIGHTS.nbytes and sp.verify("ds", against="model").ok


def test_files_without_tensors_get_the_shards_of_zstd():
    Path("model/model.safetensors").rename("model/._model.safetensors")
    np.save("model/array.npy", WEIGHTS.astype("f4"))
    report = sp.compress("model", "ds", device="cpu").report
    sp.compress("model", "named", codec="zstd", device="cpu")
    assert (report.codec, report.warnings, shards_of("ds")) == ("zstd", [], shards_of("named"))


def test_a_file_that_is_only_named_so_keeps_zstd():
    Path("model/model.safetensors").write_bytes(TEXT)
    dataset = sp.compress("model", "ds")
    assert (codecs_of(dataset), dataset.report.shards) == (ZSTD, 1) and "ordinary file" in dataset.report.warnings[0]


def test_names_are_recognised_as_a_column():
    names = {"a.safetensors": 1, "d/B.SafeTensors": 1, "._d/a.safetensors": 1, "d/._a.safetensors": 0, "s": 0}
    names |= {"a.safetensors.index.json": 0, "a_safetensors": 0, "a\x0esafetensors": 0, "safetensors": 0}
    assert are_tensor_names(Texts.of(list(names) * 40)).tolist() == list(names.values()) * 40


@pytest.mark.parametrize("source", [WEIGHTS, "model"])
@pytest.mark.parametrize("append", [False, True])
def test_a_level_alone_means_zstd(source, append):
    if append:
        sp.compress({"other": np.zeros(0)}, "ds")
    source = {"w": source} if append and source is WEIGHTS else source
    dataset = sp.compress(source, "ds", level=5, append=append)
    assert dataset.report.codec == "zstd" and ("zstd", 5) in codecs_of(dataset) and not typed_nbytes(dataset)


def test_filters_alone_mean_zstd():
    [recipe] = sp.compress(WEIGHTS, "ds", filters="shuffle").info()["recipes"]
    assert (recipe["codec"]["name"], recipe["filters"][0]["name"]) == ("zstd", "shuffle")


def test_a_single_file_keeps_zstd():
    assert sp.compress("model/model.safetensors", "m.zst", format="file").codec == "zstd"


@pytest.mark.parametrize("source", [{"w": WEIGHTS}, "model"])
@pytest.mark.parametrize(("first", "expected"), [({}, "auto"), ({"codec": "zstd"}, "zstd"), ({"level": 2}, "zstd")])
def test_a_dataset_goes_on_as_it_was_made(source, first, expected):
    sp.compress("notes", "ds", **first)
    sp.compress("model/vocab.txt", "ds", codec="lz4", append=True)
    dataset = sp.compress(source, "ds", append=True)
    assert (dataset.report.codec, typed_nbytes(dataset)) == (expected, WEIGHTS.nbytes * (expected == "auto"))


@pytest.mark.parametrize(("codec", "expected"), [(None, "zstd"), ("auto", "auto")])
def test_files_that_join_arrays(codec, expected):
    sp.compress({"w": WEIGHTS}, "ds", codec=codec)
    assert sp.compress("notes", "ds", append=True).report.codec == expected


@pytest.mark.parametrize("codec", [None, "zstd", "auto"])
def test_a_finished_job_is_recognised(codec):
    sp.compress("model", "ds", codec=codec)
    assert sp.compress("model", "ds").report.was_done


def test_another_codec_is_another_job():
    sp.compress("model", "ds")
    with pytest.raises(sp.StorageError, match="already holds a dataset"):
        sp.compress("model", "ds", codec="zstd")


def test_a_killed_job_keeps_its_shards():
    sizes = {"chunk_size": 8192, "shard_size": 65536}
    count = len(Steps("model", is_killed=True, **sizes).run())
    assert sp.compress("model", "ds", device="cpu", **sizes).report.kept_shards == count > 3


def test_a_pipe_goes_by_its_name(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MODEL)))
    dataset = sp.compress("-", "ds", stdin_name="model.safetensors")
    assert typed_nbytes(dataset) == len(MODEL) and bits_of(safetensors.load(dataset)["w"]) == bits_of(WEIGHTS)


@pytest.mark.parametrize("options", [{}, {"codec": "auto"}, {"snapshot": "first"}, {"links": "follow"}])
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_blob_is_known_by_its_links(link, options):
    Path("model/model.safetensors").rename("model/blob")
    os.chdir("model")
    link("blob", "between")
    link("between", "model.safetensors")
    os.chdir("..")
    dataset = sp.compress("model", "ds", **options)
    assert typed_nbytes(dataset) >= WEIGHTS.nbytes and dataset.read("model/model.safetensors") == MODEL
    assert sizes_by_dtype(dataset)[None] < 3 * len(TEXT)


def test_many_small_files_share_their_shards():
    contents = {f"{number}.safetensors": stock.save({"w": weights(5000, number)}) for number in range(100)}
    dataset = sp.compress(files.write(Path("latents"), contents), "ds")
    assert (dataset.report.shards, typed_nbytes(dataset)) == (1, dataset.report.size)
    assert sp.verify("ds", against="latents").ok
