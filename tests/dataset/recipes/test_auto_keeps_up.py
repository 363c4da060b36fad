"""`auto` is at most 1% larger than the default zstd, also where its sample misleads."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from shardpress.sizes import KIB, MIB
from tests.support import files, samples
from tests.support.arrays import as_npy

stock = pytest.importorskip("safetensors.numpy")


def normal(count, dtype="f4", seed=0):
    return np.random.default_rng(seed).normal(size=count).astype(dtype)


def mostly_zeros():
    """Its sample is all zeros, and its size is that of the text."""
    data = np.zeros(3 * MIB, "u1")
    data[: 30 * KIB] = np.frombuffer(samples.text(np.random.default_rng(0), 30 * KIB), "u1")
    return np.concatenate([np.zeros(5 * MIB + 64 * KIB, "u1"), data]).view("f4")


ARRAYS = {
    "far repeats": lambda: np.tile(normal(100_000), 8),
    "far repeats in the last part": lambda: np.append(normal(4 * MIB), np.tile(normal(100_000, seed=1), 24)),
    "fp8": lambda: (normal(2 * MIB) * 20).astype(ml_dtypes.float8_e4m3fn),
    "nearly noise": lambda: np.random.default_rng(0).integers(0, 230, 2 * MIB, "u1"),
    "noise with rare repeats": lambda: np.random.default_rng(0).integers(0, 1 << 32, (1000, 256), "u4")[
        np.arange(1000) - (np.arange(1000) % 60 == 1)
    ],
    "mostly zeros": mostly_zeros,
}
FORMS = {
    "array": lambda array: array,
    "bare": lambda array: files.write(Path("in"), {"a.bin": array.byteswap().tobytes()}),
    "npy": lambda array: files.write(Path("in"), {"a.npy": as_npy(array)}),
    "safetensors": lambda array: files.write(Path("in"), {"a.safetensors": stock.save({"a": array})}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sizes(source, device="cpu"):
    """Under auto and under zstd."""
    reports = (sp.compress(source, codec, codec=codec, device=device).report for codec in ("auto", "zstd"))
    return [report.stored_size for report in reports]


@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ARRAYS)
def test_misleading_data(name, form, where):
    by_auto, by_zstd = sizes(FORMS[form](ARRAYS[name]()), where)
    assert by_auto <= 1.01 * by_zstd + 150 and sp.verify("auto").ok  # a header has a shard of its own


@pytest.mark.parametrize("name", ["nc4uvt.nc", "pop.nc", "aura.he5", "vorticity.npy"])
def test_real_files(test_data, name):
    by_auto, by_zstd = sizes(test_data / "samples" / name)
    assert by_auto <= 1.01 * by_zstd


@pytest.mark.parametrize("suffixes", [["nc"] * 4, ["nc", "old"] * 2])
def test_files_that_repeat_each_other(suffixes):
    grid = normal(60_000).tobytes()
    contents = {f"{at}.{suffix}": grid + normal(20_000, seed=at + 1).tobytes() for at, suffix in enumerate(suffixes)}
    by_auto, by_zstd = sizes(files.write(Path("in"), contents))
    assert by_auto <= 1.01 * by_zstd


def test_unlike_files_keep_their_own_types():
    contents = {"a.nc": normal(60_000).tobytes(), "b.nc": b"odd" + normal(60_000, ">f8").tobytes()}
    assert sp.compress(files.write(Path("in"), contents), "ds", codec="auto").report.shards == 2
