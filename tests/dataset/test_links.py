"""Symlinks: storing them or what they lead to, and reading through them."""

import os

import numpy as np
import pytest

import shardpress as sp
from shardpress.integrations import safetensors
from tests.support import files

SNAPSHOT = "cache/snapshots/01"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """As a model hub's."""
    save = pytest.importorskip("safetensors.numpy").save
    monkeypatch.chdir(files.write(tmp_path, {"cache/blobs/aa": save({"w": np.ones(9)}), "cache/blobs/bb": b"{}"}))
    os.makedirs(SNAPSHOT)
    os.symlink("../../blobs/aa", f"{SNAPSHOT}/model.safetensors")
    os.symlink("../../blobs/bb", f"{SNAPSHOT}/config.json")


@pytest.mark.parametrize("source", [SNAPSHOT, f"{SNAPSHOT}/*"])
def test_a_job_that_is_mostly_links_to_other_files_is_refused(source):
    with pytest.raises(sp.UsageError, match=r"\(2\) than regular files \(0\).*--links follow.*--links keep"):
        sp.compress(source, "ds")
    assert not os.path.exists("ds")


def test_excluded_targets_are_outside_too():
    with pytest.raises(sp.UsageError, match="--links follow"):
        sp.compress("cache", "ds", exclude="blobs")


def test_fewer_links_are_kept_and_counted(tmp_path):
    files.write(tmp_path / SNAPSHOT, {"a": b"a", "b": b"b"})
    for name, target in {"inside": "a", "dangling": "nowhere", "folder": "../../blobs"}.items():
        os.symlink(target, f"{SNAPSHOT}/{name}")
    [warning] = sp.compress(SNAPSHOT, "ds").report.warnings
    assert warning.startswith("3 links lead outside") and sp.verify("ds", against=SNAPSHOT).warnings == [warning]


def test_keep():
    dataset = sp.compress(SNAPSHOT, "ds", links="keep")
    assert (dataset.report.size, dataset.report.warnings) == (0, [])
    with pytest.raises(sp.UsageError, match=r"'01/config.json' is a symlink to '../../blobs/bb', which leads outside"):
        dataset.read("01/config.json")


def test_follow(tmp_path):
    os.symlink("../../blobs", f"{SNAPSHOT}/folder")
    assert files.python("-m", "shardpress", "compress", SNAPSHOT, "-o", "ds", "--links=follow", cwd=".").returncode == 0
    assert sp.open("ds").names == ["01/config.json", "01/folder/aa", "01/folder/bb", "01/model.safetensors"]
    assert sp.open("ds").read("01/config.json") == b"{}"
    assert sp.verify("ds", against=SNAPSHOT).compared == sp.verify("ds", against=SNAPSHOT, links="follow").compared == 6
    files.write(tmp_path, {"cache/blobs/bb": b"[]"})
    with pytest.raises(sp.DamageError, match=r"01/config\.json"):
        sp.verify("ds", against=SNAPSHOT)


def test_follow_keeps_the_links_that_lead_nowhere_or_in_a_circle(tmp_path):
    files.write(tmp_path, {"d/f": b"f", "other/g": b"g"})
    links = {"d/gone": "nowhere", "d/self": "self", "d/up": "..", "d/there": "../other", "other/back": "../d"}
    for path, target in links.items():
        os.symlink(target, path)
    dataset = sp.compress("d", "ds", links="follow")
    kept = [entry.name for entry in dataset.entries() if entry.kind == "symlink"]
    assert (dataset.names, kept) == (["d/f", "d/there/g"], ["d/gone", "d/self", "d/there/back", "d/up"])
    assert "nowhere or in a circle" in dataset.report.warnings[0]


def test_follow_does_not_lead_into_the_destination():
    sp.compress("cache", "ds")
    os.symlink("../ds", "cache/link")
    with pytest.raises(sp.UsageError, match="is inside the source"):
        sp.compress("cache", "ds", links="follow", overwrite=True)


def test_the_whole_cache_loads_through_its_links():
    os.symlink("01", "cache/snapshots/main")
    os.symlink("01/model.safetensors", "cache/snapshots/again.safetensors")
    np.save("cache/blobs/cc.npy", np.arange(3))
    os.symlink("../../blobs/cc.npy", f"{SNAPSHOT}/array.npy")
    dataset = sp.compress("cache", "ds")
    assert dataset.report.warnings == []
    for options in ({}, {"file": "cache/snapshots/main/model.safetensors"}):
        assert safetensors.load(dataset, **options)["w"].tolist() == [1] * 9
    assert dataset.load("cache/snapshots/main/array.npy").tolist() == [0, 1, 2]
    assert dataset[f"{SNAPSHOT}/array.npy"][1] == 1 and dataset.entry(f"{SNAPSHOT}/array.npy").kind == "symlink"


def test_reads_resolve_names_as_the_file_system_does(tmp_path):
    rng = np.random.default_rng(1)
    files.write(tmp_path / "d", {name: name.encode() for name in ("f", "s/f", "s/s/f")})
    parts = ["f", "s", "s", "..", ".", "x", "y"]
    for folder in ("d", "d/s", "d/s/s"):
        for link in "xy":
            os.symlink("/".join(rng.choice(parts, rng.integers(1, 3))), f"{folder}/{link}")
    os.symlink("s/s", "d/z")
    os.symlink("../f", "d/s/s/z")
    dataset, found = sp.compress("d", "ds", links="keep"), 0
    names = ["/".join(["d", *rng.choice(list("fsxyz"), rng.integers(1, 4))]) for _ in range(300)]
    for name in [*names, "d/z/z"]:
        if os.path.isfile(name):
            assert dataset.read(name) == (tmp_path / name).read_bytes()
            found += 1
        else:
            with pytest.raises((sp.UsageError, sp.EntryNotFoundError)):
                dataset.read(name)
    assert found > 20


def test_links_that_only_this_machine_can_follow_are_counted_too(tmp_path):
    os.symlink(tmp_path / "cache/blobs/aa", f"{SNAPSHOT}/absolute")
    [warning] = sp.compress([SNAPSHOT, "cache/blobs"], "ds").report.warnings
    assert warning.startswith("3 links lead outside")


def test_a_snapshot_whose_blobs_are_gone_gives_a_warning():
    os.rename("cache/blobs", "elsewhere")
    [warning] = sp.compress(SNAPSHOT, "ds").report.warnings
    assert warning.startswith("2 links lead outside")
