"""A tree comes back as it was: hard links, holes, extended attributes and owners."""

import errno
import os
import random
import stat
import struct
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.operations.compress import early
from shardpress.operations.snapshot import unchanged
from shardpress.sources import scan
from shardpress.sources.local import walk
from shardpress.storage import batches
from shardpress.storage.access import ACL
from shardpress.storage.xattrs import CAPABILITY, DEFAULT_ACL, is_kept
from tests.support import files
from tests.support.steps import fail_natively, failing_with

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
each_job = pytest.mark.parametrize("job", [{}, {"append": True}, {"snapshot": "one"}], ids=["plain", "append", "snap"])

BLOCK, MIB = 4096, 1 << 20
DATA = random.Random(0).randbytes(50_000)
RULES = [(1, 7, -1), (2, 5, 1234), (4, 0, -1), (16, 5, -1), (32, 0, -1)]  # only the owner and one named user
LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in RULES)
RAW_SOCKETS = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"d/a": DATA, "d/same": DATA, "d/sub/empty": b"", "first": b"first"}))
    for original, name in (("d/a", "d/b"), ("d/a", "d/sub/c"), ("d/sub/empty", "d/void"), ("d/same", "outside")):
        os.link(original, name)
    os.symlink("a", "d/symlink")


def store(job, **options):
    if "append" in job:
        sp.compress("first", "ds")
    return sp.compress("d", "ds", **job, **options)


def restore(out="out", **options):
    return sp.decompress("ds", out, **options).warnings


def links_in(folder):
    """The names of each file that has several below the folder."""
    names = {}
    for path in sorted(Path(folder).rglob("*")):
        names.setdefault(path.lstat().st_ino, []).append(str(path.relative_to(folder)))
    return [own for own in names.values() if len(own) > 1]


def facts_of(folder):
    found = files.snapshot(Path(folder))
    for name in found:
        status = os.lstat(path := Path(folder, name))
        keys = os.listxattr(path, follow_symlinks=False)
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False) for key in keys}
        found[name] += (status.st_uid, status.st_gid, xattrs)
    return found


def write_sparse(path, size, parts):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in parts.items():
            os.pwrite(file.fileno(), data, offset)
    if os.stat(path).st_blocks * 512 >= size or os.statvfs(path).f_bsize != BLOCK:
        pytest.skip("this file system has no holes of 4 KiB")


def data_in(path):
    """The ranges that are no holes."""
    found = []
    with open(path, "rb") as file:
        try:
            while True:
                start = os.lseek(file.fileno(), found[-1][1] if found else 0, os.SEEK_DATA)
                found.append((start, os.lseek(file.fileno(), start, os.SEEK_HOLE)))
        except OSError:
            return os.path.getsize(path), found


def set_xattr(path, name, value):
    try:
        os.setxattr(path, name, value, follow_symlinks=False)
    except OSError:
        pytest.skip(f"this account or file system cannot set {name!r}")


def forge(monkeypatch, changes):
    """Let the dataset list other facts for some entries."""

    def entry_table(*arguments, real=Manifest.entry_table, **options):
        return EntryTable.of([replace(entry, **changes.get(entry.name, {})) for entry in real(*arguments, **options)])

    monkeypatch.setattr(Manifest, "entry_table", entry_table)


@each_job
def test_hard_links_come_back(job):
    dataset = store(job)
    assert dataset.entry("d/a").link == dataset.entry("d/sub/c").link > 0 == dataset.entry("d/same").link
    assert sum(path.stat().st_size for path in files.shards_of("ds")) < 2.1 * len(DATA)
    for overwrite in (False, True):
        assert restore(overwrite=overwrite) == []
        assert links_in("out/d") == [["a", "b", "sub/c"], ["sub/empty", "void"]]
        assert facts_of("out/d") == facts_of("d")


@pytest.mark.parametrize(("only", "expected"), [(["d/b"], []), (["d/b", "d/sub/c"], [["b", "sub/c"]])])
def test_some_of_the_hard_links(only, expected):
    store({})
    restore(only=only)
    assert links_in("out/d") == expected and files.contents_of(Path("out")) == dict.fromkeys(only, DATA)


def test_the_other_names_of_a_replaced_file_keep_its_bytes():
    store({})
    os.link(files.write(Path("out"), {"d/b": b"old"}) / "d/b", "kept")
    restore(overwrite=True)
    assert (Path("kept").read_bytes(), Path("out/d/b").read_bytes()) == (b"old", DATA)


def test_links_that_are_added_or_broken_between_snapshots(monkeypatch):
    for name in ("RECENT_NS", "RECENT_NS_IF_COARSE"):
        monkeypatch.setattr(unchanged, name, 0)
    write_sparse("d/sparse", 3 * MIB, {2 * MIB: b"x"})
    set_xattr("d/a", "user.key", b"value")
    changes = ["true", "true", "mv d/sub d/moved", "ln d/same d/new", "rm d/b; cp -a d/a d/b", "rm d/moved/c"]
    for number, change in enumerate(changes):
        subprocess.run(change, shell=True, check=True)
        report = sp.compress("d", "ds", snapshot=f"s{number}").report
        assert report.unchanged_files == 7 or number != 1
        restore(out := f"out{number}")
        assert links_in(f"{out}/d") == links_in("d") and facts_of(f"{out}/d") == facts_of("d")
        assert data_in(f"{out}/d/sparse") == data_in("d/sparse")


@pytest.mark.parametrize(("step", "code"), [("link_file", errno.EMLINK), ("move_file", errno.EXDEV)])
def test_a_link_that_cannot_be_made_is_a_whole_copy(monkeypatch, step, code):
    write_sparse("d/sparse", MIB, {BLOCK: b"x"})
    os.link("d/sparse", "d/twin")
    if not os.geteuid():
        subprocess.run("chown -hR 1234:4321 d; chmod 6755 d/a", shell=True, check=True)
    set_xattr("d/a", "user.key", b"value")
    set_xattr("d/sparse", ACL, LIST)
    store({})
    fail_natively(monkeypatch, step, code)
    assert restore() == [] and links_in("out/d") == [] and facts_of("out/d") == facts_of("d")
    assert data_in("out/d/twin") == data_in("d/twin")


def test_a_link_is_restored_though_the_name_of_the_first_is_refused(monkeypatch):
    store({})
    forge(monkeypatch, {"d/a": {"name": "d/" + "a" * 300}})
    with pytest.raises(sp.StorageError, match="File name too long"):
        restore()
    assert os.path.samefile("out/d/b", "out/d/sub/c") and Path("out/d/b").read_bytes() == DATA


@pytest.mark.parametrize("salvage", [False, True])
def test_damage_costs_every_name_of_a_file(salvage):
    os.chmod("d/a", 0o4755)
    store({}, chunk_size=BLOCK)
    files.flip(files.shards_of("ds")[0], 10_000)
    with pytest.raises(sp.DamageError):
        restore(salvage=salvage)
    damaged = ["a.damaged", "b.damaged", "sub/c.damaged"] * salvage
    assert sorted(files.contents_of(Path("out/d"))) == sorted([*damaged, "same", "sub/empty", "void"])
    if salvage:
        assert links_in("out/d")[0] == damaged and Path("out/d/b.damaged").read_bytes()[-100:] == DATA[-100:]
        assert stat.S_IMODE(os.stat("out/d/b.damaged").st_mode) == 0o755


@pytest.mark.parametrize(
    "change", [{"offset": 1}, {"size": 5}, {"mtime_ns": 5}, {"mode": 0o400}, {"offset": 0, "extents": [len(DATA), -1]}]
)
def test_entries_that_disagree_are_not_one_file(monkeypatch, change):
    link = store({}).entry("d/a").link
    forge(monkeypatch, {"d/b": change, **{name: {"link": link} for name in ("d", "d/symlink", "d/sub/empty")}})
    restore()
    assert links_in("out/d") == [["a", "sub/c"]] and Path("out/d/a").read_bytes() == DATA


def test_a_followed_symlink_is_a_copy_with_the_attributes_of_its_target():
    set_xattr("d/a", "user.key", b"value")
    store({}, links="follow")
    restore()
    assert os.stat("out/d/symlink").st_nlink == 1 and os.getxattr("out/d/symlink", "user.key") == b"value"


@pytest.mark.parametrize("junk", ["zero", "one", "same id"])
def test_files_are_not_merged_for_junk_inodes_or_equal_ids(monkeypatch, junk):
    def stat(paths, real=batches.stat, **options):
        found, errors = real(paths, **options)
        if junk == "same id":
            found["device"] = found["inode"]
        found["inode"] = junk != "zero"
        return found, errors

    monkeypatch.setattr(batches, "stat", stat)
    monkeypatch.setattr(scan, "DEVICE_FACTOR", 0)
    assert not any(entry.link for entry in store({}).entries())


def test_ordinary_files_stay_in_batches_and_in_early_pieces(monkeypatch):
    def is_made_of(*arguments, real=early.Piece.is_made_of):
        matches.append(real(*arguments))
        return matches[-1]

    def add(self, run, real=early.EarlyEncoder.add):
        real(self, run)
        self._runs.put(None)
        self._thread.join()

    files.write(Path("many"), {str(number): DATA[:BLOCK] for number in range(8)})
    subprocess.run(["cp", "-al", "many", "twins"], check=True)
    write_sparse("many/sparse", MIB, {})
    matches = []
    monkeypatch.setattr(walk.Walker, "_describe_other", None)
    monkeypatch.setattr(scan, "RUN_ROWS", 8)
    monkeypatch.setattr(early, "PIECE_NBYTES", BLOCK)
    monkeypatch.setattr(early.EarlyEncoder, "add", add)
    monkeypatch.setattr(early.Piece, "is_made_of", is_made_of)
    monkeypatch.setattr(scan.Walker, "next_name", lambda self: b"z")
    dataset = sp.compress("many", "ds", chunk_size=BLOCK, device="cpu")
    assert [entry.name for entry in dataset.entries() if entry.link or entry.is_sparse] == ["many/sparse"]
    assert matches and all(matches)


@each_job
def test_holes_come_back(job):
    layouts = {
        "all": {},
        "start": {3 * MIB: b"end"},
        "end": {0: DATA},
        "blocks": {BLOCK - 1: b"ab", 3 * BLOCK: b"c", 5 * BLOCK + 7: DATA, 2 * MIB - 1: b"d"},
    }
    for name, parts in layouts.items():
        write_sparse(f"d/{name}", 3 * MIB + 3, parts)
    Path("d/zeros").write_bytes(bytes(10 * BLOCK))
    store(job, chunk_size=1 << 16, shard_size=1 << 20)
    restore()
    for name in [*layouts, "zeros"]:
        assert data_in(f"out/d/{name}") == data_in(f"d/{name}")
    assert facts_of("out/d") == facts_of("d")


def test_stock_tools_give_the_zeros_of_a_plain_job():
    write_sparse("sparse", 3 * MIB, {MIB: DATA})
    sp.compress("sparse", "ds", shard_size=MIB, chunk_size=1 << 16)
    run = subprocess.run("cat ds/shards/*.zst | zstd -d", shell=True, capture_output=True)
    if run.returncode == 127:
        pytest.skip("zstd is not installed")
    assert run.stdout == Path("sparse").read_bytes()


@pytest.mark.parametrize("has_flag", [True, False])
def test_a_snapshot_of_a_tebibyte_with_a_few_bytes(monkeypatch, has_flag):
    write_sparse("d/huge", 1 << 40, {5: b"start", 1 << 39: b"middle"})
    write_sparse("d/hollow", 1 << 40, {})
    os.link("d/hollow", "d/twin")
    sp.compress("d", "ds", snapshot="one")
    forge(monkeypatch, {name: {"is_sparse": has_flag} for name in ("d/huge", "d/hollow", "d/twin")})
    restore()
    assert all(data_in(f"out/d/{name}") == data_in(f"d/{name}") for name in ("huge", "hollow", "twin"))
    with open("out/d/huge", "rb") as file:
        assert [os.pread(file.fileno(), 6, offset) for offset in (4, 1 << 39)] == [b"\0start", b"middle"]


def test_a_wrong_flag_does_not_change_the_bytes(monkeypatch):
    store({})
    forge(monkeypatch, {name: {"is_sparse": True} for name in ("d/same", "d/void", "d/sub")})
    restore()
    assert facts_of("out/d") == facts_of("d")


@pytest.mark.parametrize("job", [{}, {"snapshot": "one"}])
def test_a_sparse_file_of_which_nothing_was_written(monkeypatch, job):
    write_sparse("sparse", 3 * MIB, {0: DATA})
    sp.compress("sparse", "ds", **job)
    with monkeypatch.context() as patch, pytest.raises(sp.StorageError, match="sparse"):
        fail_natively(patch, "write_part", 0)  # as for a worker that writes to another file system
        restore()
    files.shards_of("ds")[0].unlink()
    with pytest.raises(sp.DamageError):
        restore(salvage=True)
    assert os.listdir("out") == []


@each_job
def test_extended_attributes_come_back(job):
    for path in ("d/a", "d/sub", "d/void"):
        set_xattr(path, "user.empty", b"")
        set_xattr(path, os.fsdecode(b"user.\xff\xc3\xa9"), bytes(range(256)))
    for number in range(6):  # more names than the scan has room for
        set_xattr("d/same", f"user.{number}{'n' * 200}", b"")
    for path, name in (("d/a", ACL), ("d/sub", ACL), ("d", DEFAULT_ACL)):
        set_xattr(path, name, LIST)
    os.chmod("d/void", 0o444)
    assert store(job).entry("d/void").xattrs == {"user.empty": "", "user.\udcffé": bytes(range(256)).hex()}
    for overwrite in (False, True):
        assert restore(overwrite=overwrite) == [] and facts_of("out/d") == facts_of("d")


def test_default_lists_of_the_target_are_not_inherited():
    store({})
    os.makedirs("out/d")
    for path in ("out", "out/d"):
        set_xattr(path, DEFAULT_ACL, LIST)
    restore()
    assert facts_of("out/d") | {".": None} == facts_of("d") | {".": None}


def test_the_attributes_of_the_machine_are_neither_stored_nor_restored(monkeypatch):
    names = ["security.selinux", "security.ima", "system.nfs4_acl", "lustre.lov", "trusted.lov", "trusted.gfid2path.1"]
    assert not any(map(is_kept, names)) and is_kept("trusted.love")
    set_xattr("d/same", "trusted.lov", b"stripes")
    assert store({}).entry("d/same").xattrs is None
    forge(monkeypatch, {"d/same": {"xattrs": dict.fromkeys(names, "00")}})
    assert restore() == [] and "trusted.lov" not in os.listxattr("out/d/same")


def test_attributes_that_cannot_be_set_give_one_warning(monkeypatch):
    for path in ("d/a", "d/same", "d/sub"):
        set_xattr(path, "user.key", b"value")
    store({})
    monkeypatch.setattr(os, "setxattr", failing_with(errno.EOPNOTSUPP))
    assert restore() == ["some extended attributes could not be set: Operation not supported"]
    assert files.snapshot(Path("out/d")) == files.snapshot(Path("d"))


@as_root
@each_job
def test_root_restores_owners_and_the_rights_that_go_with_them(job):
    for number, path in enumerate(["d", "d/a", "d/sub", "d/symlink", "d/void"]):
        os.lchown(path, 1000 + number, 2000 + number)
    subprocess.run("chmod 6750 d/a; chmod 2700 d/sub; chmod 400 d/void", shell=True, check=True)
    set_xattr("d/a", CAPABILITY, RAW_SOCKETS)
    set_xattr("d/symlink", "trusted.key", b"value")
    store(job)
    for overwrite in (False, True):
        assert restore(overwrite=overwrite) == [] and facts_of("out/d") == facts_of("d")


@as_root
def test_folders_change_hands_last_and_no_owner_is_set_needlessly(monkeypatch):
    def run(step, names, *arguments, real=batches.run, **options):
        calls.append((step, names.tolist(), options.get("threads")))
        return real(step, names, *arguments, **options)

    for path in ("d", "d/sub", "d/same"):
        os.chown(path, 1234, -1)
    store({})
    calls = []
    monkeypatch.setattr(batches, "run", run)
    restore()
    assert [names for step, names, _ in calls if step == "set_owner"] == [["d/same"]]
    assert calls[-1] == ("set_user_and_mode", ["d/sub", "d"], 1)


@as_root
@pytest.mark.parametrize("code", [errno.EPERM, 0])
def test_set_id_bits_are_dropped_if_owners_are_refused_or_ignored(monkeypatch, code):
    for path, owner in (("d/a", (1234, os.getegid())), ("d/same", (0, 4321))):
        os.chown(path, *owner)
        os.chmod(path, 0o6755)
    store({})
    fail_natively(monkeypatch, "set_owner", code)
    assert restore() == []
    assert [stat.S_IMODE(os.stat(f"out/d/{name}").st_mode) for name in ("a", "same")] == [0o2755, 0o4755]


@contextmanager
def acting_as(user, groups):
    before = os.getegid(), os.getgroups()
    try:
        os.setgroups(groups)
        os.setegid(groups[0])
        os.seteuid(user)
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[0])
        os.setgroups(before[1])


@as_root
def test_another_user_restores_its_own_groups_and_the_attributes_of_read_only_files():
    for path, owner in (("d/a", (1, 4321)), ("d/same", (1, 1)), ("d/sub", (1, 4321))):
        os.chown(path, *owner)
        os.chmod(path, 0o6555)
        set_xattr(path, "user.key", b"value")
    set_xattr("d/a", CAPABILITY, RAW_SOCKETS)
    with tempfile.TemporaryDirectory() as folder:  # no other user can reach pytest's
        sp.compress("d", f"{folder}/ds")
        sp.decompress(f"{folder}/ds", "out")  # which imports all that the other user may be unable to read
        subprocess.run(["chown", "-R", "1234", folder], check=True)
        with acting_as(1234, [1234, 4321]):
            warnings = sp.decompress(f"{folder}/ds", f"{folder}/out").warnings
        assert warnings == ["some extended attributes could not be set: Operation not permitted"]
        facts = facts_of(f"{folder}/out/d")
        assert links_in(f"{folder}/out/d") == links_in("d")
    assert [(facts[name][0], *facts[name][3:5], facts[name][5]["user.key"]) for name in ("b", "same", "sub")] == [
        ("-r-xr-sr-x", 1234, 4321, b"value"),
        ("-r-xr-xr-x", 1234, 1234, b"value"),
        ("dr-sr-sr-x", 1234, 4321, b"value"),
    ]


def test_verify_warns_of_other_attributes():
    set_xattr("d/a", "user.key", b"value")
    store({})
    assert sp.verify("ds", against="d").warnings == []
    set_xattr("d/same", "user.key", b"value")
    [warning] = sp.verify("ds", against="d").warnings
    assert warning.endswith("extended attributes than were stored: 'd/same'")


def test_a_link_stays_one_when_only_one_of_its_names_is_read_again(monkeypatch):
    for name in ("RECENT_NS", "RECENT_NS_IF_COARSE"):
        monkeypatch.setattr(unchanged, name, 0)
    Path("d/a").write_bytes(random.Random(1).randbytes(3_000_000) * 3 + bytes(9_000_000))
    sp.compress("d", "ds", snapshot="one", shard_size=4 * MIB)
    os.rename("d/sub", "d/moved")
    sp.compress("d", "ds", snapshot="two")
    restore()
    assert links_in("out/d") == links_in("d")
