"""What `decompress` does to a folder that already holds something."""

import errno
import os

import numpy as np
import pytest

import shardpress as sp
from shardpress.storage import batches, paths
from tests.support import files
from tests.support.steps import fail_natively, failing_with

CONTENTS = {"d/a.txt": b"a", "d/sub/b.txt": b"b", "d/sub/c[1].bin": b"c"}


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, CONTENTS))
    os.chmod("d/sub", 0o700)
    os.chmod("d/a.txt", 0o4755)
    sp.compress("d", "ds")


@pytest.mark.parametrize(
    ("only", "expected"),
    [("*.txt", "ab"), ("d/sub/", "bc"), ("d/sub/c[1].bin", "c"), (["d/a.txt", "*/b.*"], "ab")],
)
def test_only(tmp_path, only, expected):
    sp.decompress("ds", "out", only=only)
    assert b"".join(sorted(files.contents_of(tmp_path / "out").values())) == expected.encode()
    assert os.stat("out/d/sub").st_mode & 0o777 == 0o700


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(sp.EntryNotFoundError, match="matches 'typo'"):
        sp.decompress("ds", "out", only=["*.txt", "typo"])
    with pytest.raises(sp.UsageError, match="only is empty"):
        sp.decompress("ds", "out", only=[])
    assert not os.path.exists("out")


def test_the_dataset_itself_is_never_written_over(tmp_path):
    sp.compress(files.write(tmp_path, {"manifest.json": b"{}"}) / "manifest.json", "other")
    with pytest.raises(sp.UsageError, match="over the dataset itself"):
        sp.decompress("other", "other", overwrite=True)


def test_what_a_killed_restore_left_is_pointed_out():
    os.makedirs("out/.shardpress-partial-0")
    assert ".shardpress-partial-0" in sp.decompress("ds", "out").warnings[0]


def test_files_are_replaced_only_when_asked(tmp_path):
    before = {"d/sub/b.txt": b"mine", "d/other": b"kept"}
    files.write(tmp_path / "out", before)
    with pytest.raises(sp.StorageError, match=r"b\.txt' already exists; use --overwrite"):
        sp.decompress("ds", "out")
    assert files.contents_of(tmp_path / "out") == before
    sp.decompress("ds", "out", overwrite=True)
    assert files.contents_of(tmp_path / "out") == before | CONTENTS


def test_a_folder_is_never_replaced_by_a_file(tmp_path):
    files.write(tmp_path, {"out/d/a.txt/precious": b"!"})
    with pytest.raises(sp.StorageError, match="is a folder"):
        sp.decompress("ds", "out", overwrite=True)


@pytest.mark.parametrize(("link", "target"), [("d/sub", "outside"), ("d/a.txt", "outside/precious")])
def test_symlinks_in_the_target_are_not_followed(tmp_path, link, target):
    files.write(tmp_path, {"outside/precious": b"!"})
    os.makedirs("out/d")
    os.symlink(tmp_path / target, f"out/{link}")
    before = files.snapshot(tmp_path / "outside")
    with pytest.raises(sp.StorageError, match="already exists"):
        sp.decompress("ds", "out")
    sp.decompress("ds", "out", overwrite=True)
    assert files.snapshot(tmp_path / "outside") == before
    assert files.contents_of(tmp_path / "out") == CONTENTS


def test_set_user_id_comes_back_with_its_owner():
    sp.decompress("ds", "out")
    assert os.stat("out/d/a.txt").st_mode & 0o7777 == 0o4755


@pytest.mark.parametrize("exists", [False, True])
def test_a_name_that_the_file_system_refuses_does_not_stop_the_others(tmp_path, exists):
    long = "k" * 300
    sp.compress({"a": np.ones(2), long: np.ones(0), f"m{long}": {"x": np.ones(2)}, "z": np.ones(0)}, "arrays")
    if exists:
        os.mkdir("out")
    with pytest.raises(sp.StorageError, match="File name too long; the other 3 were restored") as caught:
        sp.decompress("arrays", "out")
    assert [item.name for item in caught.value.report.refused] == [f"{long}.npy", f"m{long}", f"m{long}/x.npy"]
    assert sorted(os.listdir("out")) == ["a.npy", "shardpress-tree.json", "z.npy"]


def test_a_file_system_without_symlinks_gets_the_files(tmp_path, monkeypatch):
    os.symlink("a.txt", "d/link")
    sp.compress("d", "ds", overwrite=True)
    monkeypatch.setattr(os, "symlink", failing_with(errno.EPERM))
    with pytest.raises(sp.StorageError, match="cannot write 'd/link'"):
        sp.decompress("ds", "out")
    assert files.contents_of(tmp_path / "out") == CONTENTS


@pytest.mark.parametrize("call", ["set_mode", "set_time"])
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM, errno.EACCES])
def test_a_file_system_without_modes_or_times_gets_the_bytes(tmp_path, monkeypatch, call, code):
    fail_natively(monkeypatch, call, code)
    [warning] = sp.decompress("ds", "out").warnings
    assert f"could not be set: {os.strerror(code)}" in warning
    assert files.contents_of(tmp_path / "out") == CONTENTS
    assert os.stat("out/d/a.txt").st_mode & 0o777 == (0o600 if call == "set_mode" else 0o755)


def test_it_is_synced_once_when_everything_is_in_place(tmp_path, monkeypatch):
    synced = []

    def sync(descriptor):
        synced.append(files.snapshot(tmp_path / "out"))
        paths.sync_file_system(descriptor)

    monkeypatch.setattr("shardpress.operations.restore.target.sync_file_system", sync)
    sp.decompress("ds", "out")
    assert synced == [files.snapshot(tmp_path / "out")]


def test_a_failed_sync_fails_the_restore(monkeypatch):
    monkeypatch.setattr("shardpress.operations.restore.target.sync_file_system", lambda _: paths.sync_file_system(-1))
    with pytest.raises(sp.StorageError, match="Bad file descriptor"):
        sp.decompress("ds", "out")


def test_a_write_that_times_out_is_tried_again(tmp_path, monkeypatch):
    fail_natively(monkeypatch, "write_part", errno.ETIMEDOUT, once=True)
    sp.decompress("ds", "out")
    assert files.contents_of(tmp_path / "out") == CONTENTS


@pytest.mark.parametrize("seconds", [-(2**63), 2**63 - 1])
def test_the_farthest_times_of_a_file_system_come_back(seconds):
    os.utime("d/a.txt", (seconds, seconds))
    sp.compress("d", "far")
    sp.decompress("far", "out")
    assert os.stat("out/d/a.txt").st_mtime_ns == os.stat("d/a.txt").st_mtime_ns


@pytest.mark.skipif(os.geteuid(), reason="only root can give files to any group")
def test_an_old_folder_that_keeps_its_mode_gives_no_warning():
    os.chown("d/sub", -1, 1234)
    os.chmod("d/sub", 0o775)
    sp.compress("d", "team")
    assert sp.decompress("team", ".", overwrite=True).warnings == []
    assert os.stat("d/sub").st_mode & 0o777 == 0o775


@pytest.mark.skipif(os.geteuid(), reason="only root can give files to any group")
@pytest.mark.parametrize("has_groups", [True, False])
def test_a_copy_to_another_mount_is_for_the_same_group_or_none(monkeypatch, has_groups):
    os.chown("d/a.txt", -1, 1234)
    os.chmod("d/a.txt", 0o640)
    os.symlink("a.txt", "d/link")
    os.utime("d/link", (5, 5), follow_symlinks=False)
    sp.compress("d", "team")
    fail_natively(monkeypatch, "move_file", errno.EXDEV)
    if not has_groups:
        fail_natively(monkeypatch, "set_owner", errno.EPERM)
    sp.decompress("team", "out")
    made = os.stat("out/d/a.txt")
    assert (made.st_gid, made.st_mode & 0o777) == ((1234, 0o640) if has_groups else (os.getegid(), 0o600))
    assert os.lstat("out/d/link").st_mtime == 5


def test_others_may_write_in_a_folder_only_once_its_children_have_their_modes(monkeypatch):
    def run(step, names, *arguments, real=batches.run, **options):
        calls.append((step, names.tolist(), options.get("threads")))
        return real(step, names, *arguments, **options)

    os.chmod("d", 0o777)
    sp.compress("d", "open")
    calls = []
    monkeypatch.setattr(batches, "run", run)
    sp.decompress("open", "out")
    assert calls[-1] == ("set_mode", ["d/sub", "d"], 1)
