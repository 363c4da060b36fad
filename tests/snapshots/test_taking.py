"""Taking snapshots, and reading them."""

import json
import mmap
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.engine.pieces import MAX_PIECE_NBYTES
from shardpress.operations.commit import change
from tests.support import files, samples
from tests.support.snapshots import KIB, MIB, all_snapshots, noise, put, restored, stored_nbytes, take
from tests.support.steps import Steps

BIG = noise(6 * MIB)


def command(*arguments, status=0):
    run = files.python("-m", "shardpress", *arguments, cwd=".")
    assert run.returncode == status, run.stderr
    return run.stdout + run.stderr


def test_each_snapshot_comes_back_as_it_was(device):
    shared = noise(300 * KIB, 1)
    nights = {
        "monday": {"a": shared, "copy": shared, "text": samples.mixed(50_000), "empty": b""},
        "tuesday": {"a": shared, "sub/moved": shared[:250_000] + b"!" + shared[250_000:], "text": b"short"},
        "wednesday": {"a": shared[::-1][:1000], "text": samples.mixed(50_000)},
    }
    expected = {}
    for name, contents in nights.items():
        expected[name] = put(contents)
        assert take(name, device=device, chunk_size="64KiB").snapshot == name
        assert sp.verify("ds", against="work", device=device).strays == []
    assert all_snapshots() == expected
    assert {name: restored(name, device=device) for name in nights} == expected
    assert restored() == expected["wednesday"] and stored_nbytes() < 2.2 * len(shared)


def test_equal_bytes_are_stored_once():
    first = take("first", {"a": BIG, "b": BIG, "c": b"header" + BIG})
    assert first.size == 3 * len(BIG) + 6 and first.stored_size < len(BIG) + MIB
    assert take("again", reread=True).stored_size == 0
    assert take("renamed", {"elsewhere/z": BIG}).stored_size == 0
    inserted = BIG[: 3 * MIB] + b"inserted" + BIG[3 * MIB :]
    assert take("shifted", {"a": inserted}).stored_size < 1.5 * MIB
    assert restored() == {"work/a": inserted}


@pytest.mark.parametrize("shard_size", ["100KiB", "1MiB", "3MiB", "9MiB"])
def test_the_pieces_do_not_depend_on_the_tasks(shard_size):
    put({"a": noise(11 * MIB, 2), "b": noise(70 * KIB, 3), "c": noise(5 * MIB, 4)})
    take("whole", shard_size="64MiB")
    assert take("parts", shard_size=shard_size, chunk_size="64KiB", reread=True).stored_size == 0


@pytest.mark.parametrize("seed", range(6))
def test_data_with_long_stretches_that_have_no_cut(seed):
    rng = random.Random(seed)
    makers = [bytes, lambda nbytes: b"abc" * (nbytes // 3), rng.randbytes]
    lengths = [1, 40 * KIB, MAX_PIECE_NBYTES, MAX_PIECE_NBYTES + 1, 7 * MIB]
    expected = put({name: b"".join(rng.choice(makers)(rng.choice(lengths)) for _ in range(4)) for name in "ab"})
    report = take("s", shard_size=rng.choice([MIB, 5 * MIB, 40 * MIB]), chunk_size=MIB, codec="lz4")
    assert not report.warnings and restored() == expected
    sp.verify("ds", against="work")


def test_pieces_share_long_frames_so_that_the_ratio_stays():
    text = b"".join(path.read_bytes() for path in sorted(files.REPOSITORY.glob("src/**/*.py")))
    put({f"{at:07}": text[at : at + 3000] for at in range(0, len(text), 3000)})
    assert take("s").stored_size <= 1.001 * sp.compress("work", "plain", device="cpu").report.stored_size


@pytest.mark.parametrize("options", [{"codec": "ans", "dtype": "f32"}, {"codec": "auto"}, {"filters": ["shuffle"]}])
def test_numbers_keep_their_phase(options):
    values = np.random.default_rng(0).normal(size=MIB).astype("f4")
    os.mkdir("work")
    np.save("work/a.npy", values)
    first = take("first", **options)
    values[1000::300_000] = 0
    np.save("work/a.npy", values)
    second = take("second", **options)
    assert first.ratio > 1.08 and 0 < second.stored_size < first.stored_size
    assert sp.open("ds").info()["recipe_totals"][-1]["size"] / sp.open("ds").info()["stored_size"] > 1.08
    assert np.array_equal(sp.open("ds").load("work/a.npy"), values)
    assert np.array_equal(sp.open("ds")["work/a.npy"][7::1001], values[7::1001])


def test_an_array_whose_pieces_repeat_is_loaded(device):
    values = np.tile(np.frombuffer(noise(MIB), "u2"), 3)
    os.mkdir("work")
    np.save("work/a.npy", values)
    assert take("s", chunk_size="64KiB").stored_size < 2.5 * MIB and sp.open("ds").entry("work/a.npy").extents
    assert np.array_equal(sp.open("ds", device=device).load("work/a.npy"), values)


def test_reads_cross_extents():
    take("first", {"a": BIG})
    data = BIG[2 * MIB : 4 * MIB] + b"line\n" + BIG[: 3 * MIB]
    take("second", {"a": data})
    rng = random.Random(0)
    with sp.open("ds").open("work/a") as file:
        for _ in range(60):
            start, nbytes = rng.randrange(len(data)), rng.choice([1, 5000, MIB])
            file.seek(start)
            assert file.read(nbytes) == data[start : start + nbytes]
        file.seek(0)
        assert b"".join(file) == data


def test_arrays_and_lossy_files_become_snapshots_too():
    for step in range(3):
        sp.compress({"w": np.full(100, step), "step": step}, "ds", snapshot=f"step-{step}")
    assert [sp.open("ds", at=f"step-{step}").load()["w"][0] for step in range(3)] == [0, 1, 2]
    np.save("x.npy", values := np.linspace(0, 1, 50_000))
    assert abs(sp.compress("x.npy", "ds", snapshot="rough", error_bound=0.01).load("x.npy") - values).max() <= 0.01
    assert np.array_equal(sp.compress("x.npy", "ds", snapshot="exact").load("x.npy"), values)


@pytest.mark.parametrize("shard_size", [None, "1MiB"])
def test_a_commands_output_shares_pieces(shard_size):
    Path("dump").write_bytes(BIG)
    options = {"stdin_name": "db", "shard_size": shard_size, "chunk_size": "256KiB"}
    sp.compress(None, "ds", from_command="cat dump", snapshot="first", **options)
    report = sp.compress(None, "ds", from_command="echo header; cat dump", snapshot="second", **options).report
    assert report.stored_size < MIB and stored_nbytes() < len(BIG) + MIB and sp.verify("ds").strays == []
    assert all_snapshots() == {"first": {"db": BIG}, "second": {"db": b"header\n" + BIG}}


def test_only_files_that_may_have_changed_are_read(settled):
    take("first", {name: name.encode() * 99 for name in "abcde"})
    before = os.stat("work/b")
    while os.stat("work/b").st_ctime_ns == before.st_ctime_ns:  # as cp -p does
        Path("work/b").write_bytes(b"B" * 99)
        os.utime("work/b", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(shutil.copy2("work/c", "work/c2"), "work/c")
    assert take("second").unchanged_files == 3 and restored()["work/b"] == b"B" * 99
    assert [take("third").unchanged_files, take("fourth", reread=True).unchanged_files] == [5, 0]


def test_a_file_that_had_just_changed_is_read_again(monkeypatch, request):
    monkeypatch.setattr("shardpress.operations.snapshot.unchanged.RECENT_NS", 10**12)
    take("first", {"a": b"a"})
    request.getfixturevalue("settled")
    assert [take(name).unchanged_files for name in ("second", "third")] == [0, 1]


def test_a_file_that_was_mapped_for_writing_is_read_again(settled):
    put({"mapped": bytes(100), "other": b"other"})
    with open("work/mapped", "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    mapped[0] = 1  # the page is dirty now, so that further writes change none of the file's times
    take("first")
    mapped[1] = 2
    mapped.close()
    assert take("second").unchanged_files == 1 and restored()["work/mapped"][:2] == b"\1\2"


def test_snapshots_of_two_folders_each_find_their_last(settled):
    put({"x": b"x"}, "other")
    take("work-1", {"a": b"a"})
    sp.compress("other", "ds", snapshot="other-1")
    assert take("work-2").unchanged_files == 1


def test_pages_in_which_nothing_changed_are_shared(settled, monkeypatch):
    monkeypatch.setitem(change.LEAF_ROWS, "entries", 4)
    take("first", contents := {f"{number:02}": b"x" for number in range(40)})
    before = set(Path("ds/pages").glob("*entries*"))
    Path("work/20").write_bytes(b"changed")
    take("second")
    assert len(set(Path("ds/pages").glob("*entries*")) - before) == 2
    sp.forget("ds", "first")
    assert restored() == put(contents | {"20": b"changed"}) and sp.verify("ds").strays == []


def test_an_append_goes_into_the_latest_snapshot(settled):
    expected = put({"a": b"a"})
    take("first")
    take("second")
    Path("extra").write_bytes(b"extra")
    sp.compress("extra", "ds", append=True)
    assert all_snapshots() == {"first": expected, "second": expected | {"extra": b"extra"}}
    assert sp.verify("ds").strays == []


def test_what_a_plain_job_stored_stays_as_a_snapshot():
    before = put({"a": b"old"})
    sp.compress("work", "ds")
    take("next", {"a": b"new"})
    assert all_snapshots() == {"initial": before, "next": {"work/a": b"new"}}
    take("only", overwrite=True)
    assert list(all_snapshots()) == ["only"] and sp.verify("ds").strays == []


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: files.flip(path, 5000)])
def test_a_new_snapshot_does_without_a_damaged_shard(settled, harm):
    expected = put({"a": BIG})
    take("first")
    harm(files.shards_of("ds")[0])
    assert "damaged or missing" in take("second", reread=harm is not Path.unlink).warnings[0]
    assert take("third", {"renamed": BIG}).stored_size == 0
    assert restored("second") == expected and sp.verify("ds", at="second").ok and sp.verify("ds", at="third").ok
    with pytest.raises(sp.DamageError, match="earlier snapshots affected: 'first'") as caught:
        sp.verify("ds")
    assert [(damage.entries, damage.snapshots) for damage in caught.value.report.damage] == [([], ["first"])]


def test_what_cannot_be_done_changes_nothing():
    take("monday", {"a": b"a"})
    os.makedirs("unmounted/lost+found")
    before = files.contents_of(Path("ds"))
    refusals = {
        "already has a snapshot 'monday'": lambda: take("monday"),
        "already has a snapshot": lambda: sp.compress(np.ones(1), "ds", snapshot="monday"),
        "not mounted, so no snapshot was made": lambda: sp.compress("unmounted", "ds", snapshot="empty"),
        "so no snapshot was made": lambda: sp.compress(None, "ds", from_command="true", snapshot="empty"),
        "printable characters": lambda: take("two\nlines"),
        "a snapshot's name has": lambda: take(""),
        "not both": lambda: take("x", append=True),
        "reread is for snapshots": lambda: sp.compress("work", "ds", append=True, reread=True),
        "has no snapshot 'friday'; it has 'monday'": lambda: sp.open("ds", at="friday"),
        "no snapshot 'a'": lambda: sp.decompress("ds", "out", at="a"),
        "no snapshot 'b'": lambda: sp.verify("ds", at="b"),
        "no snapshot 'c'": lambda: sp.forget("ds", ["monday", "c"]),
        "no snapshot 'd'": lambda: sp.diff("ds", "d", "monday"),
        "every snapshot of": lambda: sp.forget("ds", "monday"),
        "would forget every": lambda: sp.forget("ds", keep_last=0),
        "or --keep-last": lambda: sp.forget("ds"),
        "has an entry 'work/b'": lambda: sp.remove("ds", ["work/a", "work/b"]),
        "has an entry 'work/\\*'": lambda: sp.remove("ds", "work/*"),
        "no entry's name": lambda: sp.remove("ds", "."),
    }
    for message, call in refusals.items():
        with pytest.raises(sp.ShardpressError, match=message):
            call()
    assert files.contents_of(Path("ds")) == before and not os.path.exists("out")


def test_a_failed_snapshot_leaves_no_shard_behind():
    take("first", {"a": b"a"})
    put({"a": noise(5000)})
    before, job = files.contents_of(Path("ds")), Steps("work", snapshot="second")
    job.run()
    job.plan.abandon()
    assert files.contents_of(Path("ds")) == before


def test_diff_tells_bytes_from_times():
    put({"same": b"s", "gone": b"g", "grown": b"g", "edited": BIG, "touched": BIG[:999], "kind": b""})
    sp.compress("work", "ds")  # whose bytes no snapshot shares
    put({"same": b"s", "new": b"n", "grown": b"gg", "edited": BIG[:-1] + b"?", "touched": BIG[:999]})
    os.symlink("same", "work/kind")
    os.chmod("work/touched", 0o600)
    os.utime("work", ns=(0, 0))
    take("next")
    report = sp.diff("ds", "initial", "next")
    assert (report.added, report.removed, report.touched) == (["work/new"], ["work/gone"], ["work", "work/touched"])
    assert report.changed == ["work/edited", "work/grown", "work/kind"]
    assert sp.diff("ds", "next", "next").entries == 0


def test_the_commands():
    put({"a": b"monday's", "secret": b"s"})
    said = command("compress", "work", "-o", "ds", "--snapshot", "monday")
    assert said.startswith("Snapshot monday: 3 entries") and " new zstd shard" in said
    take("tuesday", {"a": b"tuesday's", "secret": b"s", "esc\x1b[31m": b""})
    rows = json.loads(command("snapshots", "ds", "--json"))
    assert [(row["name"], row["size"], row["added_size"] > 0) for row in rows] == [
        ("monday", 9, True),
        ("tuesday", 10, True),
    ]
    assert [line.split()[0] for line in command("snapshots", "ds").splitlines()] == ["NAME", "monday", "tuesday"]
    assert "M work/a\n+ work/esc" in (printed := command("diff", "ds", "monday", "tuesday")) and "\x1b" not in printed
    assert command("cat", "ds", "work/a", "--at", "monday") == "monday's"
    assert len(command("ls", "ds", "--at", "monday").splitlines()) == 3
    assert "Would remove: work/secret" in command("remove", "ds", "./work/secret", "--dry-run")
    assert json.loads(command("remove", "ds", "work/secret", "--json"))["snapshots"] == ["monday", "tuesday"]
    assert command("forget", "ds", "--keep-last", "1").startswith("Forgot: monday")
    refusal = command("decompress", "ds", "-o", "out", "--at", "monday", status=1)
    assert refusal.strip().endswith("has no snapshot 'monday'; it has 'tuesday'")
    assert "`shardpress ls` lists" in command("cat", "ds", "a has no snapshot b", status=1)
