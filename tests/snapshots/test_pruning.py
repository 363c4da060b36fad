"""`forget` and `remove`."""

import os
import random
import shutil
from pathlib import Path

import blake3
import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.pages import writer
from shardpress.operations.commit import change
from tests.support import files, samples
from tests.support.snapshots import KIB, MIB, all_snapshots, is_anywhere_in, noise, put, restored, stored_nbytes, take
from tests.support.steps import Steps
from tests.support.stock import through

SECRET = b"correct horse battery staple"


def test_forget_deletes_unused_shards_and_rewrites_mostly_unused_ones(device):
    small = {"shard_size": "128KiB", "chunk_size": "16KiB", "device": device}
    kept = {f"{number}-kept": noise(10 * KIB, number) for number in range(4)}
    take("old", kept | {f"{number}-old": noise(100 * KIB, -number - 1) for number in range(7)}, **small)
    expected = put(kept)
    take("new", **small)
    dry = sp.forget("ds", "old", dry_run=True)
    report = sp.forget("ds", "old", device=device)
    assert (report.deleted_shards, report.rewritten_shards) == (dry.deleted_shards, dry.rewritten_shards)
    assert report.deleted_shards and report.rewritten_shards and abs(report.freed_size - dry.freed_size) < 5 * KIB
    assert stored_nbytes() < 55 * KIB and restored(device=device) == expected and sp.verify("ds").strays == []
    assert sp.open("ds").info()["stored_size"] == sum(path.stat().st_size for path in files.shards_of("ds"))


def test_a_dry_run_writes_nothing():
    take("old", {"a": noise(999), "b": b"b"})
    take("new", {"b": b"b"})
    before = files.snapshot(Path("ds"))
    assert sp.forget("ds", keep_last=1, dry_run=True).snapshots == ["old"]
    assert sp.remove("ds", "work/b", dry_run=True).removed == ["work/b"]
    assert files.snapshot(Path("ds")) == before


def take_folders(*names):
    """Take a snapshot under each name, of the folder that its first letter names."""
    for name in names:
        files.write(Path(name[0]), {"file": name.encode()})
        sp.compress(name[0], "ds", snapshot=name, device="cpu")


def test_the_last_snapshots_of_each_folder_are_kept():
    take_folders("a1", "a2", "a3", "b1", "b2", "b3")
    assert sp.forget("ds", keep_last=2, across_sources=True, dry_run=True).snapshots == ["a1", "a2", "a3", "b1"]
    report = sp.forget("ds", keep_last=2)
    assert (report.snapshots, report.warnings) == (["a1", "b1"], [])
    assert sp.open("ds", at="a2").read("a/file") == b"a2"
    with pytest.raises(sp.UsageError, match="needs --keep-last"):
        sp.forget("ds", "a2", across_sources=True)


@pytest.mark.parametrize(("names", "gone"), [(["a1", "b1"], []), (["a1", "b1", "c1", "d1", "d2"], ["d1"])])
def test_paths_that_keep_changing_are_kept_with_a_warning(names, gone):
    take_folders(*names)
    report = sp.forget("ds", keep_last=1)
    [warning] = report.warnings
    assert report.snapshots == gone and warning.startswith("kept 'a1'") and "--across-sources" in warning


def test_pipes_and_arrays_are_told_apart_by_their_names():
    for night in "12":
        for name in ("users", "orders"):
            sp.compress(None, "ds", from_command=f"echo {night}", stdin_name=name, snapshot=name + night)
        for name in ("teacher", "student"):
            sp.compress({name: np.arange(9), "night": night}, "ds", snapshot=name + night)
    assert sp.forget("ds", keep_last=1).snapshots == ["users1", "orders1", "teacher1", "student1"]


def test_the_latest_can_be_forgotten_and_freed_pieces_are_stored_again():
    take("first", {"a": b"a"})
    take("second", {"a": noise(MIB)})
    sp.forget("ds", "second")
    assert restored() == {"work/a": b"a"} and stored_nbytes() < 20 * KIB
    assert take("second").stored_size > MIB and restored() == {"work/a": noise(MIB)}
    assert sp.forget("ds", keep_last=5).snapshots == [] and sp.verify("ds").strays == []


def test_removed_bytes_names_and_hashes_are_in_no_file():
    others = {"a": samples.mixed(200_000), "z": noise(MIB)}
    take("first", others | {"passwords/mine": b"older " + SECRET})
    take("second", others | {"passwords/mine": SECRET})
    take("third", others | {"passwords/mine": SECRET, "passwords.txt": b"stays"})
    sp.forget("ds", "first")  # which frees too little to rewrite the shard
    traces = [SECRET, b"older ", b"passwords/mine", blake3.blake3(SECRET).digest()[8:]]
    assert all(is_anywhere_in("ds", trace) for trace in traces)
    report = sp.remove("ds", "work/passwords/")
    assert (report.removed, report.shared) == (["work/passwords", "work/passwords/mine"], [])
    assert not any(is_anywhere_in("ds", trace) for trace in traces)
    expected = {f"work/{name}": data for name, data in others.items()}
    assert all_snapshots() == {"second": expected, "third": expected | {"work/passwords.txt": b"stays"}}
    assert sp.verify("ds").strays == [] and sp.open("ds").info()["size"] == sum(map(len, others.values())) + 5


def test_what_only_a_forgotten_snapshot_had_can_be_erased():
    take("first", {"big": noise(MIB), "secret": SECRET})
    take("second", {"big": noise(MIB)})
    sp.forget("ds", "first")
    with pytest.raises(sp.EntryNotFoundError, match="forget --erase"):
        sp.remove("ds", "work/secret")
    assert is_anywhere_in("ds", SECRET)
    assert sp.forget("ds", erase=True).rewritten_shards == 1 and not is_anywhere_in("ds", SECRET)


def test_remove_names_the_entries_that_hold_the_bytes_too():
    take("first", {"secret": SECRET, "copy": SECRET})
    take("second", {"secret": SECRET})
    assert sp.remove("ds", "work/secret").shared == ["work/copy"] and is_anywhere_in("ds", SECRET)
    assert sp.remove("ds", "work/copy").shared == [] and not is_anywhere_in("ds", SECRET)


def test_remove_deletes_what_a_killed_job_left_and_tells_of_a_running_one():
    take("first", {"a": b"a", "b": b"b"})
    put({"a": SECRET})
    Steps("work", snapshot="killed", is_killed=True).run()
    assert not sp.remove("ds", "work/a").warnings and not is_anywhere_in("ds", SECRET)
    Steps("work", snapshot="running").run()
    assert "may hold removed bytes" in sp.remove("ds", "work/b").warnings[0]


@pytest.mark.parametrize("codec", ["zstd", "lz4", "gzip", "snappy", "ans", "cascaded"])
def test_a_plain_dataset_keeps_its_order_with_zeros_for_what_was_removed(codec):
    contents = {name: samples.mixed(3000, ord(name)) for name in "abc"}
    put(contents)
    sp.compress("work", "ds", codec=codec, chunk_size=1024, shard_size=4096)
    assert sp.remove("ds", "work/b").rewritten_shards == 2
    assert restored() == {"work/a": contents["a"], "work/c": contents["c"]}
    for index in Path("ds/shards").glob("*.idx"):
        index.unlink()
    assert sp.repair("ds").ok
    if codec == "zstd":
        joined = b"".join(path.read_bytes() for path in sorted(Path("ds/shards").glob("*.zst")))
        assert through("zstd -d", joined) == contents["a"] + bytes(3000) + contents["c"]


def test_lossy_neighbours_of_a_removed_array_keep_their_very_values(device):
    rng = np.random.default_rng(0)
    tree = {"a": rng.normal(size=5000), "layers": [{"w": rng.normal(size=777), "note": "x"}, rng.normal(size=9)]}
    before = sp.compress(tree | {"z": rng.normal(size=5000)}, "ds", relative_error=0.01, device=device).load()
    assert sp.remove("ds", "layers/0", device=device).rewritten_shards == 1
    after = sp.open("ds", device=device).load()
    assert after["layers"][0] is None and np.array_equal(after["layers"][1], before["layers"][1])
    assert all(np.array_equal(after[name], before[name]) for name in "az") and sp.verify("ds", device=device).ok
    sp.remove("ds", "a")
    assert list(sp.open("ds").load()) == ["layers", "z"]


def test_damage_in_bytes_that_must_stay_is_never_made_permanent():
    take("first", {"a": noise(1000), "b": noise(9000, 1)})
    take("second", {"a": noise(1000)})
    files.flip(files.shards_of("ds")[0], 500)
    before = files.contents_of(Path("ds"))
    with pytest.raises(sp.DamageError, match="nothing was changed"):
        sp.remove("ds", "work/b")
    assert files.contents_of(Path("ds")) == before
    assert "left as it is" in sp.forget("ds", "first").warnings[0]
    files.flip(files.shards_of("ds")[0], 500)
    assert restored() == {"work/a": noise(1000)}


def test_nothing_is_freed_while_a_kept_snapshot_cannot_be_listed():
    for number in range(3):
        take(str(number), {"a": noise(999, number)})
    for page in Path("ds/pages").glob("g000000001-*entries*"):
        page.unlink()
    with pytest.raises(sp.DamageError, match="and its copy are damaged"):
        sp.forget("ds", "1")
    assert sp.forget("ds", "0").deleted_shards == 1 and sp.verify("ds").ok


def test_any_one_file_that_is_no_shard_can_be_lost(monkeypatch):
    monkeypatch.setattr(change, "MOST_GARBAGE_IN_ROOT", 1)
    for number in range(3):
        take(str(number), {"a": noise(999, number), "b": b"b"})
    sp.forget("ds", "0")
    expected, whole = all_snapshots(), files.contents_of(Path("ds"))
    for name in (name for name in whole if not name.startswith("shards/") or name.endswith(".idx")):
        os.unlink(f"ds/{name}")
        assert all_snapshots() == expected
        assert sp.repair("ds").repaired == [name] and files.contents_of(Path("ds")) == whole


def test_nothing_is_freed_under_a_root_of_version_1_that_was_put_back():
    old = files.REPOSITORY / "tests/frozen/v1-zstd-cpu/dataset"
    name = sp.open(shutil.copytree(old, "ds")).names[0]
    take("newer", {"a": b"a"})
    shutil.copytree(old, "ds", dirs_exist_ok=True)
    with pytest.raises(sp.StorageError, match="is a newer root"):
        sp.remove("ds", name)


def test_lost_pages_of_pieces_cost_only_room():
    take("first", {"a": noise(999)})
    for page in Path("ds/pages").glob("*pieces*"):
        page.unlink()
    assert take("second", reread=True).stored_size > 999 and take("third", reread=True).stored_size == 0
    assert sp.verify("ds").ok and len(all_snapshots()) == 3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_any_sequence_of_commands_agrees_with_a_model(settled, monkeypatch, seed):
    """The pages are tiny, so that their trees are deep."""
    for kind in change.LEAF_ROWS:
        monkeypatch.setitem(change.LEAF_ROWS, kind, 3)
        monkeypatch.setitem(change.SHORT_LEAF_ROWS, kind, 2)
    monkeypatch.setattr(writer, "MOST_IN_ROOT", 2)
    monkeypatch.setattr(writer, "MOST_IN_PAGE", 3)
    rng, model, contents = random.Random(seed), {}, {}
    names = [f"{folder}{name}" for folder in ("", "d/", "d.e/", "d/e/") for name in "stuv"]
    small = {"chunk_size": 256, "shard_size": 1024, "device": "cpu"}
    for step in range(25):
        stored = sorted({name for own in model.values() for name in own})
        action = rng.choice(["take", "take", "append", "forget", "remove"]) if len(model) > 1 and stored else "take"
        if action == "take":
            contents |= {name: noise(rng.randrange(9) * 100, rng.randrange(5)) for name in rng.sample(names, 5)}
            contents.pop(rng.choice(list(contents)))
            model[str(step)] = put(contents)
            take(str(step), **small)
        elif action == "append":
            Path(name := f"{rng.choice('az')}{step}").write_bytes(data := noise(300, step))
            sp.compress(name, "ds", append=True, **small)
            model[list(model)[-1]][name] = data
        elif action == "forget":
            del model[name := rng.choice(list(model))]
            sp.forget("ds", name)
        else:
            gone = rng.choice([name := rng.choice(stored), name.rpartition("/")[0] or name])
            sp.remove("ds", gone)
            model = {
                at: {n: data for n, data in own.items() if not f"{n}/".startswith(f"{gone}/")}
                for at, own in model.items()
            }
        assert all_snapshots() == model and sp.verify("ds", device="cpu").strays == []
    assert [own["size"] for own in sp.open("ds").snapshots()] == [sum(map(len, own.values())) for own in model.values()]
