"""What `decompress` does to a folder that already holds something."""

import os

import pytest

import shardpress as sp
from tests.support import files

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


def test_set_user_id_is_stored_but_not_restored():
    sp.decompress("ds", "out")
    assert (sp.open("ds").entry("d/a.txt").mode, os.stat("out/d/a.txt").st_mode & 0o7777) == (0o4755, 0o755)
