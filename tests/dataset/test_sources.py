"""Which files are stored, under which names, and which sources are refused."""

import io
import os
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.sources import files as sources
from tests.support import files

NAMES = ["a/data/x.log", "a/data/sub/x.log", "a/data/sub/y.txt", "a/data/.git/HEAD", "b/data/z", "b/odd[1]/f*"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {name: name.encode() for name in NAMES}))


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("a/data/sub/", {}, ["sub/x.log", "sub/y.txt"]),
        ("a/data/sub/../../../b/data/z", {}, ["z"]),
        (["b/data", "b/data", b"a/data/x.log"], {}, ["data/z", "x.log"]),
        ("a/data/*.log", {}, ["x.log"]),
        ("a/**/*.log", {}, ["data/sub/x.log", "data/x.log"]),
        ("a/data/**", {}, [".git/HEAD", "sub/x.log", "sub/y.txt", "x.log"]),
        ("*/data/[xz]*", {}, ["a/data/x.log", "b/data/z"]),
        ("b/odd[1]", {}, ["odd[1]/f*"]),
        ("b/odd[1]/f?", {}, ["f*"]),
        ("a/data", {"exclude": [".git", "*.txt"]}, ["data/sub/x.log", "data/x.log"]),
        ("a/data", {"exclude": ["sub/", "data/.git/*"]}, ["data/x.log"]),
        ("a/data", {"exclude": ["a/data/sub", "**/.git"]}, ["data/x.log"]),
        (
            "a/data",
            {"exclude": ["./x.log", "./sub", "./a/data/.git"]},
            ["data/sub/x.log", "data/sub/y.txt", "data/x.log"],
        ),
        ("a/**/*.log", {"exclude": "sub"}, ["data/x.log"]),
    ],
)
def test_names(source, options, expected):
    assert sp.compress(source, "ds", **options).names == expected


def test_a_recursive_glob_does_not_go_through_symlinks():
    os.symlink("..", "a/data/loop")
    assert sp.compress("a/**/*.txt", "ds").names == ["data/sub/y.txt"]


def test_a_symlink_that_is_named_is_followed():
    os.symlink("b/data", "current")
    sp.compress("current", "ds")
    assert files.read_all("ds") == {"current/z": b"b/data/z"}
    os.rename("b", "unmounted")
    with pytest.raises(sp.StorageError, match="current': No such file"):
        sp.compress("current", "ds", overwrite=True)


def test_a_file_and_a_folder_cannot_share_a_name(tmp_path):
    files.write(tmp_path, {"c/a": b"", "list": b"a/data/x.log"})
    with pytest.raises(sp.UsageError, match="'a' is both a file and a folder"):
        sp.compress("c/a", "ds", files_from="list")


@pytest.mark.parametrize(
    "listing",
    [
        b"a/data/x.log\n./b/data\nb/data/z\n",
        b"\xef\xbb\xbfa/data/x.log\r\n\r\nb/data/z",
        "a/data/x.log\r\nb/data/z\r\n".encode("utf-16"),
        b"a/data/x.log\0b/data/z\0",
        b"ROOT/a/data/x.log\nROOT/b/data/z\n",
    ],
)
def test_files_from(tmp_path, listing):
    files.write(tmp_path, {"list": listing.replace(b"ROOT", bytes(tmp_path))})
    assert sp.compress(None, "ds", files_from="list").names == ["a/data/x.log", "b/data/z"]


@pytest.mark.parametrize(
    ("source", "dest", "options", "error", "message"),
    [
        ("absent", "ds", {}, sp.StorageError, "absent': No such file"),
        ("*.absent", "ds", {}, sp.StorageError, "no file has that name or matches it"),
        ("/dev/null", "ds", {}, sp.StorageError, "it is a device"),
        ("/proc/self/status", "ds", {}, sp.StorageError, "though its size is 0"),
        (["a/data", "b/data"], "ds", {}, sp.UsageError, "both be stored as 'data'"),
        (["a/data/x.log", "a/data/sub/*"], "ds", {}, sp.UsageError, "both be stored as 'x.log'"),
        ("a", "a/data/new/ds", {}, sp.UsageError, "is inside the source"),
        ("a", "a", {"overwrite": True}, sp.UsageError, "is inside the source"),
        ("a", "b/data/z", {}, sp.StorageError, "is not a folder"),
        ("a", "ds", {"exclude": "a"}, sp.UsageError, "nothing to compress"),
        ([], "ds", {}, sp.UsageError, "no sources"),
        (io.BytesIO(b"a"), "ds", {}, sp.UsageError, "not an open file"),
        ("nosuch://bucket/key", "ds", {}, sp.UsageError, "knows no nosuch:// URLs"),
        (np.zeros(3), "ds", {"exclude": "*.tmp"}, sp.UsageError, "cannot be used with arrays"),
        ("a", "ds", {"chunk_size": "17MiB"}, sp.UsageError, "from 256 B to 16 MiB"),
        ("a", "ds", {"codec": "lz4", "chunk_size": "5MiB"}, sp.UsageError, "from 256 B to 4 MiB"),
        ("a", "ds", {"chunk_size": "lots"}, sp.UsageError, "a size such as"),
        ("a", "ds", {"shard_size": 100}, sp.UsageError, "the shard size must be"),
        ("a", "ds", {"attrs": {"x": float("nan")}}, sp.UsageError, "plain JSON"),
        ("a", "ds", {"attrs": {"x": {1: 2}}}, sp.UsageError, "not a string"),
        ("a", "ds", {"attrs": {"x": "y" * 300_000}}, sp.UsageError, "the limit is 256 KiB"),
        ("a", "ds", {"entry_attrs": {"nobody": {}}}, sp.UsageError, "not among the sources"),
        ("a", "ds", {"overwrite": "no"}, sp.UsageError, "True or False"),
        ("a", "ds", {"exclude": 5}, sp.UsageError, "a string or a path"),
        ("a", "ds", {"device": "tpu"}, sp.UsageError, "auto, gpu, cpu"),
    ],
)
def test_refusals_leave_nothing_behind(tmp_path, source, dest, options, error, message):
    before = files.snapshot(tmp_path)
    with pytest.raises(error, match=message):
        sp.compress(source, dest, **options)
    assert files.snapshot(tmp_path) == before


def test_a_destination_that_a_symlink_puts_inside_the_source():
    os.symlink("a/data", "elsewhere")
    with pytest.raises(sp.UsageError, match="is inside the source"):
        sp.compress("a", "elsewhere/ds")


def _rewrite_keeping_size_and_mtime(path):
    before = os.stat(path)
    while os.stat(path).st_ctime_ns == before.st_ctime_ns:  # the clock is coarse
        with open(path, "r+b") as file:
            file.write(b"!")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 2), lambda path: os.truncate(path, 99), _rewrite_keeping_size_and_mtime]
)
def test_a_source_that_changes_while_it_is_read_is_read_again(monkeypatch, change):
    def change_and_read(*arguments):
        monkeypatch.setattr(sources, "read_local", real_read)
        change("b/data/z")
        real_read(*arguments)

    real_read = sources.read_local
    monkeypatch.setattr(sources, "read_local", change_and_read)
    assert sp.compress("b/data", "ds").read("data/z") == Path("b/data/z").read_bytes() != b"b/data/z"
    assert sp.verify("ds", against="b/data").strays == [] and len(files.shards_of("ds")) == 1


def test_the_current_folders_name_is_no_part_of_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path / "run[1]", {"a.tmp": b"1", "b[2]": b"2", "kept": b"3"}))
    assert sp.compress(".", tmp_path / "ds", exclude=["./*.tmp", "./b[2]"]).names == ["run[1]/kept"]
