"""Output is no more open than its most private source, or than what it replaces."""

import errno
import os
import stat
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.operations.restore.target import Target
from shardpress.storage import batches
from shardpress.storage.access import ACL
from tests.support import files
from tests.support.steps import SMALL, Steps, fail_natively, failing_with

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to any group")
PRIVATE, GROUP, OPEN = {0o600, 0o700}, {0o640, 0o750}, {0o644, 0o755}


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    with umask(0o022):
        monkeypatch.chdir(files.write(tmp_path, {"d/sub/key": b"secret", "d/plain": b"plain", "more": b"more"}))
        yield


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def modes_in(folder, pattern="**/*"):
    return {mode_of(path) for path in Path(folder).glob(pattern)}


@pytest.mark.parametrize(
    ("path", "mode", "expected", "private_to"),
    [
        ("d/sub/key", 0o444, OPEN, None),
        ("d/sub/key", 0o600, PRIVATE, "owner"),
        ("d/sub/key", 0o604, PRIVATE, "owner"),
        ("d/sub/key", 0o640, GROUP, "group"),
        ("d/sub", 0o700, PRIVATE, "owner"),
        ("d/sub", 0o711, PRIVATE, "owner"),
        ("d/sub", 0o744, PRIVATE, "owner"),
        ("d", 0o750, GROUP, "group"),
    ],
)
@pytest.mark.parametrize("how", [{"source": "d"}, {"source": "d/*/key"}, {"source": None, "files_from": "list"}])
def test_the_most_private_source_or_folder_decides(path, mode, expected, private_to, how):
    Path("list").write_text("d/sub/key\n")
    os.chmod(path, mode)
    report = sp.compress(dest="new/ds", **how).report
    assert modes_in("new") == expected and mode_of("new") == 0o755
    assert (report.private_to, report.private_like) == (private_to, private_to and os.path.abspath(path))


@pytest.mark.parametrize("dest", ["ds", "key.zst"])
def test_the_summary_says_so(dest):
    os.chmod("more", 0o600)
    run = files.python("-m", "shardpress", "compress", "more", "-o", dest, cwd=".")
    assert f"Made private: only its owner can read it, as with {os.path.abspath('more')}" in run.stdout


@pytest.mark.parametrize(("mask", "mode", "expected"), [(0o077, 0o644, 0o600), (2, 0o664, 0o664), (0, 0o644, 0o644)])
def test_the_umask_and_the_right_to_write(mask, mode, expected):
    os.chmod("more", mode)
    with umask(mask):
        assert sp.compress("more", "ds").report.private_to is None
    assert modes_in("ds", "**/*.*") == {expected}


def test_a_followed_link_into_a_private_folder():
    os.mkdir("links")
    os.symlink("../d/sub/key", "links/key")
    for mode, expected in ((0o711, OPEN), (0o700, PRIVATE)):
        os.chmod("d/sub", mode)
        sp.compress("links", f"ds{mode}", links="follow")
        sp.compress("links/key", f"ds{mode}/key.zst", format="file")
        assert modes_in(f"ds{mode}") == expected


@as_root
@pytest.mark.parametrize("dest", ["ds", "key.zst"])
def test_group_bits_are_only_for_the_same_group(monkeypatch, dest):
    os.chown("more", -1, 4321)
    os.chmod("more", 0o640)
    sp.compress("more", f"1/{dest}", format="auto")
    assert modes_in("1") <= GROUP and {path.stat().st_gid for path in Path("1").rglob("*")} == {4321}
    for call in ("chown", "fchown"):
        monkeypatch.setattr(os, call, failing_with(errno.EPERM))
    sp.compress("more", f"2/{dest}", format="auto")
    assert modes_in("2") <= PRIVATE


@as_root
def test_sources_of_two_groups_and_a_folder_that_sets_the_group():
    for path, group in (("more", 4321), ("d/plain", 4322)):
        os.chown(path, -1, group)
        os.chmod(path, 0o640)
    sp.compress(["more", "d"], "ds")
    assert modes_in("ds") == PRIVATE
    os.mkdir("project")
    os.chown("project", -1, 4322)
    os.chmod("project", 0o2755)
    for source, expected in (("more", 0o600), ("d", 0o640)):
        sp.compress(source, f"project/{source}")
        assert {(path.stat().st_gid, mode_of(path)) for path in Path("project", source).rglob("*.*")} == {
            (4322, expected)
        }


def give_list(path, account, group, others):
    """An access control list with those bits for one named account, the file's group and the others."""
    anybody = 0xFFFFFFFF
    rules = [(1, 6, anybody), (2, account, 1234), (4, group, anybody), (16, 4, anybody), (32, others, anybody)]
    try:
        os.setxattr(path, ACL, struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *rule) for rule in rules))
    except OSError:
        pytest.skip("this file system has no access control lists")


@pytest.mark.parametrize("dest", ["ds", "key.zst"])
@pytest.mark.parametrize(("bits", "expected"), [((4, 0, 0), PRIVATE), ((0, 4, 4), PRIVATE), ((4, 4, 4), OPEN)])
def test_an_access_control_list_of_a_source(dest, bits, expected):
    give_list("more", *bits)
    sp.compress("more", f"new/{dest}", format="auto")
    assert modes_in("new") <= expected


@pytest.mark.parametrize(("bits", "expected"), [((4, 0, 0), 0o600), ((0, 4, 4), 0o600), ((4, 4, 4), 0o644)])
def test_where_a_list_cannot_be_restored_its_narrowest_rule_counts(monkeypatch, bits, expected):
    give_list("more", *bits)
    sp.compress("more", "ds")
    monkeypatch.setattr(os, "setxattr", failing_with(errno.EOPNOTSUPP))
    sp.decompress("ds", "out")
    assert mode_of("out/more") == expected


@as_root
def test_a_list_admits_nobody_if_its_group_cannot_be_restored(monkeypatch):
    os.chown("more", -1, 4321)
    give_list("more", 0, 4, 0)
    sp.compress("more", "ds")
    fail_natively(monkeypatch, "set_owner", errno.EPERM)
    sp.decompress("ds", "out")
    assert mode_of("out/more") == 0o600


@pytest.mark.parametrize(("stored", "old"), [((4, 4, 0), 0o640), (0o644, (0, 4, 4)), ((4, 4, 4), (0, 4, 4))])
def test_a_list_makes_a_restore_no_more_open_than_what_it_replaces(stored, old):
    files.write(Path("out"), {"more": b"old"})
    for path, access in (("more", stored), ("out/more", old)):
        os.chmod(path, access) if isinstance(access, int) else give_list(path, *access)
    sp.compress("more", "ds")
    assert len(sp.decompress("ds", "out", overwrite=True).warnings) == 1
    assert mode_of("out/more") == 0o600


@as_root
def test_a_private_folder_is_at_no_moment_opened_by_a_list_or_a_group(monkeypatch):
    def run(*arguments, real=batches.run, **options):
        seen.add((os.stat("out/d/sub").st_gid, mode_of("out/d/sub")))
        return real(*arguments, **options)

    os.chown("d/sub", -1, 4321)
    give_list("d/sub", 4, 4, 4)
    sp.compress("d", "ds")
    os.makedirs("out/d/sub", 0o750)
    seen = set()
    monkeypatch.setattr(batches, "run", run)
    sp.decompress("ds", "out", overwrite=True)
    assert seen == {(os.getegid(), 0o750), (os.getegid(), 0o700), (4321, 0o700)} and mode_of("out/d/sub") == 0o600


@as_root
def test_what_replaces_a_private_file_or_folder_goes_to_no_other_user():
    sp.compress("d", "old")
    sp.decompress("old", "out")
    subprocess.run("chown -R 1234 d; chmod go= d/sub d/sub/key out/d/sub out/d/sub/key", shell=True, check=True)
    sp.compress("d", "ds")
    [warning] = sp.decompress("ds", "out", overwrite=True).warnings
    assert warning.endswith("'d/sub', 'd/sub/key'")
    assert [os.stat(f"out/d/{name}").st_uid for name in ("", "plain", "sub", "sub/key")] == [1234, 1234, 0, 0]


def test_hard_links_are_as_private_as_all_that_they_replace():
    os.link("d/plain", "d/twin")
    sp.compress("d", "ds")
    os.chmod(files.write(Path("out"), {"d/twin": b"old"}) / "d/twin", 0o600)
    sp.decompress("ds", "out", overwrite=True)
    assert os.path.samefile("out/d/plain", "out/d/twin") and mode_of("out/d/twin") == 0o600


def test_an_attribute_that_only_root_can_read_makes_the_dataset_private():
    try:
        os.setxattr("more", "trusted.key", b"secret")
    except OSError:
        pytest.skip("this account or file system cannot set trusted attributes")
    assert sp.compress("more", "ds").report.private_to == "owner"


@as_root
def test_restored_group_bits_are_only_for_the_same_group(monkeypatch):
    for path, mode in (("d/sub", 0o750), ("d/sub/key", 0o640)):
        os.chown(path, -1, 4321)
        os.chmod(path, mode)
    sp.compress("d", "ds")

    def restored(out):
        warnings = sp.decompress("ds", out).warnings
        return len(warnings), [(os.stat(path).st_gid, mode_of(path)) for path in (f"{out}/d/sub", f"{out}/d/sub/key")]

    assert restored("member") == (0, [(4321, 0o750), (4321, 0o640)])
    fail_natively(monkeypatch, "set_owner", errno.EPERM)
    assert restored("stranger") == (1, [(os.getegid(), 0o700), (os.getegid(), 0o600)])


def test_a_restore_is_no_more_open_than_what_it_replaces():
    sp.compress("d", "ds")
    sp.decompress("ds", "out")
    os.chmod("out/d/plain", 0o600)
    os.chmod("out/d/sub", 0o700)
    [warning] = sp.decompress("ds", "out", overwrite=True).warnings
    assert warning.endswith("'d/plain', 'd/sub'")
    assert [mode_of(f"out/d/{name}") for name in ("", "plain", "sub", "sub/key")] == [0o755, 0o600, 0o700, 0o644]


def test_a_restore_over_itself_changes_no_mode(tmp_path):
    for path, mode in {"d": 0o775, "d/sub": 0o711, "d/sub/key": 0o751, "d/plain": 0o604}.items():
        os.chmod(path, mode)
    sp.compress("d", "ds")
    for _ in range(2):
        assert sp.decompress("ds", "out", overwrite=True).warnings == []
        assert files.snapshot(tmp_path / "out/d") == files.snapshot(tmp_path / "d")


def test_a_restore_that_was_killed_gets_the_stored_modes_when_it_runs_again(tmp_path, monkeypatch):
    sp.compress("d", "ds")
    with monkeypatch.context() as patch, umask(0o077), pytest.raises(SystemExit):
        patch.setattr(Target, "_finish_folders", lambda *arguments: sys.exit())
        sp.decompress("ds", "out")
    assert sp.decompress("ds", "out", overwrite=True).warnings == []
    assert files.snapshot(tmp_path / "out/d") == files.snapshot(tmp_path / "d")


def test_a_team_can_still_add_to_a_dataset_in_its_folder():
    os.mkdir("team")
    os.chmod("team", 0o2775)
    with umask(0o002):
        sp.compress("more", "team/ds")
    assert modes_in("team") == {0o2775, 0o644}


def test_a_finished_job_that_runs_again_restricts_its_dataset():
    os.chmod("more", 0o600)
    sp.compress("more", "ds")
    subprocess.run(["chmod", "-R", "go+rX", "ds"], check=True)
    report = sp.compress("more", "ds").report
    assert (report.was_done, report.private_to, modes_in("ds", "**/*.*")) == (True, "owner", {0o600})


@pytest.mark.parametrize("dest", ["ds", "key.zst"])
def test_no_draft_is_ever_more_open(monkeypatch, dest):
    os.chmod("more", 0o600)
    os.mkdir("new")
    seen, real = set(), os.open

    def looking(*arguments, **options):
        descriptor = real(*arguments, **options)
        seen.update(modes_in("new"))
        return descriptor

    monkeypatch.setattr(os, "open", looking)
    sp.compress("more", f"new/{dest}", format="auto")
    assert 0o600 in seen and seen <= PRIVATE


@pytest.mark.parametrize("mode", ["overwrite", "append"])
@pytest.mark.parametrize("source", [{"source": "more"}, {"source": np.ones(3)}, {"source": None, "from_command": "id"}])
def test_what_replaces_private_files_is_private(mode, source):
    sp.compress("d", "ds")
    subprocess.run("chmod 600 ds/manifest.json ds/*/*", shell=True, check=True)
    assert sp.compress(dest="ds", **source, **{mode: True}).report.private_to == "owner"
    assert modes_in("ds", "**/*.*") == {0o600}


def test_an_append_restricts_the_files_that_it_writes():
    sp.compress("d", "ds")
    os.chmod("more", 0o600)
    old = set(Path("ds").rglob("*.*")) - {Path("ds/manifest.json")}
    sp.compress("more", "ds", append=True)
    assert {mode_of(path) for path in old if path.parent.name == "shards"} == {0o644}
    assert {mode_of(path) for path in set(Path("ds").rglob("*.*")) - old} == {0o600}


def test_shards_that_are_kept_from_an_earlier_run_are_restricted():
    Steps("d", is_killed=True).run()
    os.chmod("d/sub", 0o700)
    assert sp.compress("d", "ds", **SMALL).report.kept_shards == 1
    assert modes_in("ds", "**/*.*") == {0o600}


def test_a_single_file_is_no_more_open_than_the_one_that_it_replaces():
    sp.compress("more", "open.zst", format="file")
    for call in (
        lambda: sp.compress("more", "out", format="file", overwrite=True),
        lambda: sp.compress(None, "out", from_command="id", format="file", overwrite=True),
        lambda: sp.decompress("open.zst", "out", overwrite=True),
    ):
        Path("out").touch(0o600)
        call()
        assert mode_of("out") == 0o600


def test_a_private_file_as_standard_input(monkeypatch):
    os.chmod("more", 0o600)
    for dest in ("ds", "key.zst"):
        with open("more") as file:
            monkeypatch.setattr(sys, "stdin", file)
            sp.compress("-", f"new/{dest}", format="auto")
    sp.decompress("new/ds", "out")
    assert modes_in("new") == PRIVATE and mode_of("out/stdin") == 0o600


def test_a_file_system_that_sets_the_modes_itself_gives_a_warning(monkeypatch):
    os.chmod("more", 0o600)
    real = os.open
    monkeypatch.setattr(os, "open", lambda path, flags, mode=0: real(path, flags, 0o644))
    report = sp.compress("more", "ds").report
    assert report.private_to is None and "could not be made as private" in report.warnings[0]


@pytest.mark.parametrize("mask", [0o077, 0o022, 0o002])
def test_entries_without_a_mode_are_restored_under_the_umask(mask):
    pytest.importorskip("fsspec").filesystem("memory").pipe("/privacy/object", b"object")
    sp.compress("more", "ds")
    sp.compress(None, "ds", from_command="id", append=True)
    sp.compress({"array": np.ones(3)}, "ds", append=True)
    sp.compress("memory://privacy", "ds", append=True)
    with umask(mask):
        sp.decompress("ds", "out")
    names = ["stdin", "array.npy", "shardpress-tree.json", "privacy/object"]
    assert {mode_of(f"out/{name}") for name in names} == {0o666 & ~mask}
    assert (mode_of("out/privacy"), mode_of("out/more")) == (0o777 & ~mask, 0o644)
    os.chmod("out/stdin", 0o600)
    sp.decompress("ds", "out", overwrite=True)
    assert mode_of("out/stdin") == 0o600
