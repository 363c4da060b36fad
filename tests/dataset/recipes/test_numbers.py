"""Exact jobs with the codecs for numbers, filters and auto."""

import io
import sys

import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress.engine.auto import Auto
from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset.root import seal
from shardpress.operations.compress.options import CompressOptions
from shardpress.untrusted import dump_json, parse_object
from tests.support import files, samples
from tests.support.arrays import SMALL, as_npy, field, sizes_by_dtype, steps
from tests.support.steps import Steps

DATA = {
    "data/a.npy": as_npy(field()),
    "data/b.npy": as_npy(steps()),
    "data/c.npy": as_npy(field(seed=1).view("<c8")),
    "data/d.NPY": as_npy(steps(seed=1).astype("M8[s]")),
    "data/e.npy": as_npy(field(dtype=">f8")),
    "data/empty.npy": b"",
    "data/notes": samples.mixed(3001),
    "data/records.npy": as_npy(np.ones(99, "u1,f4")),
}
BY_DTYPE = {
    "float32": len(DATA["data/a.npy"] + DATA["data/c.npy"]),
    "int64": len(DATA["data/b.npy"] + DATA["data/d.NPY"]),
    ">float64": len(DATA["data/e.npy"]),
    None: len(DATA["data/notes"] + DATA["data/records.npy"]),
}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {**DATA, "bare": steps(dtype="<i4").tobytes() + b"odd"}))


def codecs_of(dataset):
    return [recipe["codec"] for recipe in dataset.info()["recipes"]]


@pytest.mark.parametrize(
    ("options", "suffixes"),
    [
        *(({"codec": name}, {".num"}) for name in ("ans", "bitpack", "cascaded")),
        ({"codec": "lz4", "filters": ["delta", "shuffle"]}, {".filtered", ".lz4"}),
    ],
)
def test_each_file_is_encoded_as_its_own_type(tmp_path, options, suffixes):
    dataset = sp.compress("data", "ds", **options, **SMALL)
    assert sizes_by_dtype(dataset) == BY_DTYPE and not (dataset.lossy or dataset.report.lossy)
    assert {path.suffix for path in files.shards_of("ds")} == suffixes
    assert files.read_all("ds") == DATA
    for shard in (path for path in files.shards_of("ds") if path.suffix == ".filtered"):
        with pytest.raises(sp.UsageError, match="decompress the dataset"):
            sp.decompress(shard, "still-filtered", device="cpu")
    sp.decompress("ds", "out", device="cpu")
    assert files.snapshot(tmp_path / "out/data") == files.snapshot(tmp_path / "data")
    assert sp.compress("data", "ds", **options, **SMALL).report.was_done

    sp.compress("bare", "ds", overwrite=True)
    assert len(list(tmp_path.glob("ds/shards/*"))) == 2


def test_many_small_files_of_mixed_types_share_a_few_shards(tmp_path):
    arrays = [field(9), steps(9), steps(9, "u1"), field(9, "<f2")]
    contents = {f"many/{number:03}.npy": as_npy(arrays[number % 4]) + b"x" * (number % 7 == 0) for number in range(200)}
    files.write(tmp_path, contents)
    assert sp.compress("many", "ds", codec="bitpack", device="cpu").report.shards == 4
    assert files.read_all("ds") == contents


def test_a_file_of_odd_size_does_not_shift_the_items_of_the_others(tmp_path):
    large = steps(40_000, "<i4").tobytes()
    options = {"codec": "bitpack", "dtype": "i32", "device": "cpu"}
    files.write(tmp_path, {"odd/a": b"x", "odd/b": large + b"y", "odd/c": large + b"z", "odd/d": large})
    alone, together = sp.compress("odd/d", "alone", **options), sp.compress("odd", "together", **options)
    assert together.report.ratio == pytest.approx(alone.report.ratio, rel=0.05) and alone.report.ratio > 5
    assert together.entry("odd/d").offset % 4 == 0


def test_a_payload_at_an_odd_offset_sets_the_phase(tmp_path):
    text = b"{'descr':'<i8','fortran_order':False,'shape':(5000,)}"
    files.write(tmp_path, {"odd.npy": b"\x93NUMPY\x01\x00%c\x00%s%s" % (len(text), text, steps().tobytes())})
    dataset = sp.compress("odd.npy", "ds", codec="bitpack", **SMALL)
    assert codecs_of(dataset)[0]["options"]["phase"] == (10 + len(text)) % 8 != 0 and dataset.report.ratio > 5


def test_remote_files_and_standard_input_have_headers_too(tmp_path, monkeypatch):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}": data for name, data in DATA.items()})
    assert sizes_by_dtype(sp.compress(f"{url}/data", "remote", codec="bitpack", **SMALL)) == BY_DTYPE
    assert files.read_all("remote") == DATA

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DATA["data/b.npy"])))
    dataset = sp.compress("-", "piped", filters="shuffle", **SMALL)
    assert dataset.read("stdin") == DATA["data/b.npy"] and list(sizes_by_dtype(dataset)) == ["int64"]


def test_auto_chooses_for_each_shard_and_an_append_goes_on_with_it(tmp_path):
    text, noise = (files.REPOSITORY / "LICENSE").read_bytes() * 13, np.random.default_rng(0).bytes(140_000)
    contents = {"mix/counts": steps(20_000).tobytes(), "mix/noise": b"x" + noise, "mix/text": text}
    files.write(tmp_path, contents)
    dataset = sp.compress("mix", "ds", codec="auto", prefer="ratio", device="cpu")
    info = dataset.info()
    assert (dataset.report.codec, info["prefer"], info["lossy"]) == ("auto", "ratio", False)
    assert [(total["shards"], total["size"]) for total in info["recipe_totals"]] == [
        (1, len(v)) for v in contents.values()
    ]
    assert [total["stored_size"] for total in info["recipe_totals"]] == [
        p.stat().st_size for p in files.shards_of("ds")
    ]
    assert files.read_all("ds") == contents

    grown = sp.compress("data/b.npy", "ds", append=True, device="cpu")
    assert grown.report.codec == "auto" and sum(total["shards"] for total in grown.info()["recipe_totals"]) == 4
    assert sp.verify("ds", against=["mix", "data/b.npy"], device="cpu").strays == []


def test_auto_groups_small_files_of_no_known_type_by_suffix(tmp_path):
    text = (files.REPOSITORY / "LICENSE").read_bytes()
    for number in range(15):
        kinds = {"ids": steps(2000, seed=number).tobytes(), "txt": text}
        files.write(tmp_path, {f"mix/{number}.{suffix}": data for suffix, data in kinds.items()})
    totals = sp.compress("mix", "ds", codec="auto", prefer="ratio", device="cpu").info()["recipe_totals"]
    assert [total["size"] for total in totals] == [15 * len(data) for data in kinds.values()]


def test_attempts_at_which_auto_chose_differently_agree_on_the_winner(monkeypatch):
    job = Steps("bare", codec="auto")
    monkeypatch.setattr(Auto, "choose", lambda *arguments: Recipe.from_options("lz4", 256))
    first = job.run()
    monkeypatch.setattr(Auto, "choose", lambda *arguments: Recipe.from_options("zstd", 512))
    monkeypatch.setattr(type(job.tasks[0].writer), "earlier", lambda *arguments: None)
    assert job.run() == first
    job.finish(first)
    assert [codec["name"] for codec in codecs_of(sp.open("ds"))] == ["lz4"] and sp.verify("ds").strays == []


@pytest.mark.parametrize("codec", ["bitpack", "auto"])
def test_a_job_resumes_only_with_the_same_dtype(codec):
    options = {"codec": codec, "chunk_size": 512, "shard_size": 1024, "device": "cpu"}
    for dest, dtype, kept in (("same", "int32", 3), ("other", "int16", 0)):
        job = Steps("data/notes", dest, is_killed=True, codec=codec, dtype="int32")
        job.run()
        assert sp.compress("data/notes", dest, dtype=dtype, **options).report.kept_shards == kept


def test_an_append_takes_the_codec_but_finds_its_own_dtype():
    sp.compress("bare", "ds", codec="cascaded", level=2, dtype="int32", **SMALL)
    first, second = codecs_of(sp.compress("data/a.npy", "ds", append=True, **SMALL))
    assert second == first | {"options": first["options"] | {"dtype": "float32"}}
    with pytest.raises(sp.UsageError, match=r"was made with cascaded.*filters go before"):
        sp.compress("data/b.npy", "ds", append=True, filters="delta")


def test_totals_after_an_earlier_release(tmp_path):
    def forget_totals():
        record = parse_object((tmp_path / "ds/manifest.json").read_bytes())
        del record["sha256"], record["recipe_totals"]
        (tmp_path / "ds/manifest.json").write_bytes(seal(dump_json(record)[1:]))

    sp.compress("bare", "ds", **SMALL)
    forget_totals()
    grown = sp.compress("data/a.npy", "ds", codec="lz4", append=True, **SMALL)
    assert [total["size"] for total in grown.info()["recipe_totals"]] == [20_003, len(DATA["data/a.npy"])]
    forget_totals()
    assert sp.compress("data/b.npy", "ds", append=True).info()["recipe_totals"] is None


def test_a_dtype_that_nothing_uses_is_mentioned():
    assert "no effect" in sp.compress("bare", "ds", dtype="int32").report.warnings[0]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("bare", {"codec": "automatic"}, "choose from .* auto"),
        ("bare", {"prefer": "ratio", "codec": "zstd"}, "--prefer is for --codec auto"),
        ("bare", {"codec": "auto", "prefer": "best"}, "speed, balanced, ratio"),
        ("bare", {"codec": "auto", "level": 3}, "chooses levels"),
        ("bare", {"codec": "auto", "filters": ["delta"], "dtype": "i32"}, "and filters itself"),
        ("bare", {"codec": "ans", "level": 3}, "ans has no levels"),
        ("bare", {"codec": "ans", "dtype": "float31"}, "unknown dtype"),
        ("bare", {"codec": sp.get_codec("ans", dtype="f16"), "dtype": "f32"}, "contradicts the codec's own"),
        ("bare", {"codec": sp.get_codec("ans", dtype="f16", phase=1)}, "phase is for bare chunks"),
        ("bare", {"codec": "bitpack", "filters": ["delta"], "dtype": "i32"}, "filters go before"),
        ("bare", {"filters": ["shufle"], "dtype": "i32"}, "unknown filter"),
        ("bare", {"filters": ["shuffle"]}, "filters need a dtype"),
        ("bare", {"raw": True}, "--raw needs --dtype"),
        ("data/a.npy", {"codec": "ans", "dtype": "f64"}, "contradicts the .npy header of .*a.npy"),
        ("data/e.npy", {"codec": "ans", "dtype": "f64"}, "which holds >f8"),
        ("data/a.npy", {"codec": "bitpack", "chunk_size": 1001}, "multiple of 4"),
        ("bare", {"format": "file", "codec": "ans"}, "ans needs a dataset"),
        ("bare", {"format": "file", "codec": "auto"}, "auto needs a dataset"),
        ("bare", {"format": "file", "filters": "delta", "dtype": "i32"}, "--filter needs a dataset"),
    ],
)
def test_what_makes_no_sense_is_refused_before_any_work(tmp_path, source, options, message):
    with pytest.raises(sp.UsageError, match=message):
        sp.compress(source, "ds", **options)
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("codec", "mib_by_gib"),
    [
        ("zstd", {1: 64, 15: 64, 16: 128, 64: 256, 1024: 1024, 10_000: 1024}),
        ("auto", {1: 64, 2: 128, 8: 256, 127: 512, 128: 1024, 10_000: 1024}),
    ],
)
def test_default_shards_grow_sooner_where_each_costs_a_choice(codec, mib_by_gib):
    options = CompressOptions.checked(codec=codec)
    assert {gib: options.shard_size_for(gib << 30) >> 20 for gib in mib_by_gib} == mib_by_gib
    assert CompressOptions.checked(codec=codec, shard_size="1MiB").shard_size_for(1 << 40) == 1 << 20
