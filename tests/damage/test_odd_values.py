"""Any odd value anywhere in a dataset's lists, under right checksums, gives our error or the right bytes."""

import functools
import operator
import os
import random
import shutil
import struct
from contextlib import suppress
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.operations.commit import leftovers
from tests.support import files
from tests.support.forgery import ODD_VALUES, Forgery
from tests.support.formats.specification import Reader
from tests.support.pages import shrink_pages

CPU = {"device": "cpu"}
SOURCES = {"d/a": b"aaaa", "d/b": b"bb", "d/gone": b"gone", "more": b"more"}
FROZEN = files.REPOSITORY / "tests/frozen/v1-lz4-cpu-grown/dataset"


def write_version_2():
    """It has an inner page in each tree, an erased range, every column of entries, and garbage that is still due."""
    with pytest.MonkeyPatch.context() as patch:
        shrink_pages(patch, leaf_rows=3, in_root=1, in_page=4)
        sp.compress("d", "ds", snapshot="first", **CPU)
        files.write(Path(), {"d/c": b"ccc", "d/e": b"eeeee"})
        sp.compress("d", "ds", snapshot="second", attrs={"night": 2}, **CPU)
        patch.setattr(leftovers, "clean_up", lambda manifest, names: [])
        sp.remove("ds", "d/gone", **CPU)
    forgery = Forgery(Path("ds"))
    forgery.root["garbage"] = leaf_of(forgery, "garbage")["garbage"][:1]
    page = next(page for page in reversed(forgery.pages.values()) if "d/e" in columns_of(page).get("name", ()))
    rows = len(page["name"])
    page |= {key: [7] * rows for key in ("uid", "gid", "link", "ctime_ns", "inode")}
    page |= {"ownerless": [0], "modeless": [0], "sparse": [rows - 1], "group": {"d/e": 7}, "attrs": {"d/e": {}}}
    page |= {"extents": {"d/e": [2, 4, 1, -1, 2, 0]}, "xattrs": {"d/e": {"user.a": "00ff"}}}
    forgery.store()


def columns_of(page):
    return page if isinstance(page, dict) else {}


def leaf_of(forgery, key):
    return next(page for page in forgery.pages.values() if key in columns_of(page))


def inner_page_of(forgery, tree):
    assert tree[0]["depth"]
    return forgery.pages[tree[0]["file"]]


PARTS = {
    "1 root": lambda forgery: forgery.root,
    "1 entries": lambda forgery: forgery.entries,
    "1 shards": lambda forgery: forgery.shards,
    "2 root": lambda forgery: forgery.root,
    "2 entries": lambda forgery: forgery.entries,
    "2 rare columns": lambda forgery: leaf_of(forgery, "extents"),
    "2 shards": lambda forgery: forgery.shards,
    "2 index": lambda forgery: forgery.index,
    "2 snapshots": lambda forgery: leaf_of(forgery, "snapshots"),
    "2 garbage": lambda forgery: leaf_of(forgery, "garbage"),
    "2 above entries": lambda forgery: inner_page_of(forgery, forgery.root["latest"]["entry_pages"]),
    "2 above pieces": lambda forgery: inner_page_of(forgery, forgery.root["piece_pages"]),
}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, SOURCES))
    (tmp_path / "outside").mkdir()
    (tmp_path / "d/a-link").symlink_to(tmp_path / "outside")
    yield
    assert os.listdir(tmp_path / "outside") == []


def places_in(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places_in(child, (*path, key))


def restored():
    """The contents without the names, since an odd name may be a valid one."""
    shutil.rmtree("out", ignore_errors=True)
    sp.decompress("ds", "out", **CPU)
    return sorted(content for _, _, content in files.snapshot(Path("out")).values() if isinstance(content, bytes))


def is_readable(expected):
    """It fails if a read gives other bytes than those of each snapshot, which come oldest first."""
    try:
        assert restored() == expected[-1]
        names = [snapshot["name"] for snapshot in sp.open("ds").snapshots()]
        for name, contents in zip(names[::-1], expected[::-1], strict=False):
            dataset = sp.open("ds", at=name)
            assert sorted(map(dataset.read, dataset.names)) == contents
    except sp.ShardpressError:
        return False
    return True


def contents_by_the_specification():
    return [sorted(contents.values()) for contents in Reader("ds").contents().values()]


def append(expected):
    sp.compress("more", "ds", append=True, **CPU)
    return [*expected[:-1], sorted([*expected[-1], b"more"])]


def take_snapshot(expected):
    sp.compress(["d", "more"], "ds", snapshot="new", **CPU)
    return [*expected, sorted([*files.contents_of(Path("d")).values(), b"more"])]


def forget(expected):
    sp.forget("ds", keep_last=1, across_sources=True, **CPU)
    return expected[-1:]


def remove(expected):
    dataset = sp.open("ds")
    name = min((name for name in dataset.names if dataset.entry(name).size), default="absent")
    gone = dataset.read(name)
    sp.remove("ds", name, **CPU)
    return [[data for data in contents if data != gone] for contents in expected]


def look(expected):
    dataset = sp.open("ds")
    dataset.info(shards=True)
    sp.diff("ds", dataset.snapshots()[0]["name"], dataset.snapshot, **CPU)
    sp.verify("ds", **CPU)
    return expected


JOBS = [append, take_snapshot, forget, remove, look]


def check_job(job, expected, was_readable):
    """A job may refuse a forged dataset, but must not leave it less readable than it was."""
    is_partial = False
    try:
        expected = job(expected)
    except sp.ShardpressError as error:
        is_partial = isinstance(error, sp.StorageError) and bool(error.report)
    assert (not is_partial and is_readable(expected)) or not was_readable
    shutil.rmtree("ds")
    shutil.copytree("original", "ds")


@pytest.mark.parametrize("is_exhaustive", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.long
def test_in_a_root_page_or_index(part, is_exhaustive):
    """A quick run takes a column's last row, tries jobs on a sample, and in the rarer parts samples the values too."""
    write_version_2() if part.startswith("2") else shutil.copytree(FROZEN, "ds")
    shutil.copytree("ds", "original")
    forgery, right, chance = Forgery(Path("ds")), contents_by_the_specification(), random.Random(0)
    assert is_readable(right)
    places = list(places_in(record := PARTS[part](forgery)))
    if not is_exhaustive:
        places = {tuple(key if isinstance(key, str) else 0 for key in place): place for place in places}.values()
    refused = 0
    count = len(ODD_VALUES) if is_exhaustive or part in ("2 root", "2 entries", "2 shards", "2 index") else 3
    for place, value in [(place, value) for place in places for value in chance.sample(ODD_VALUES, count)]:
        print(place, ascii(value))
        holder = functools.reduce(operator.getitem, place[:-1], record)
        before, holder[place[-1]] = holder[place[-1]], value
        forgery.store()
        expected = right
        if value in (-1, None, [], {}, {"a": 1}) and {"gap", "extents", "entry_pages"} & {
            *place
        }:  # it may validly name others
            with suppress(AssertionError, AttributeError, LookupError, OSError, TypeError, ValueError):
                expected = contents_by_the_specification()
        was_readable = is_readable(expected)
        refused += not was_readable
        for job in JOBS:
            if chance.random() < (1 if is_exhaustive else 0.06 if was_readable else 0.01):
                check_job(job, expected, was_readable)
                forgery.store()
        holder[place[-1]] = before
    assert refused > len(places) * count / 2 or part in ("2 garbage", "2 above pieces")


@pytest.mark.parametrize("job", [take_snapshot, forget, remove])
def test_in_a_page_of_pieces(job):
    write_version_2()
    shutil.copytree("ds", "original")
    original, right = Forgery(Path("ds")), contents_by_the_specification()
    file, page = next((file, page) for file, page in original.pages.items() if isinstance(page, bytes))
    rows, lies = len(page) // 44, [b"", page[:-1], page * 2, bytes(len(page)), b"\xff" * len(page)]
    for at in (32 * rows, 40 * rows - 8):
        lies += [page[:at] + struct.pack("<q", offset) + page[at + 8 :] for offset in (-1, 1 << 62, (1 << 63) - 1)]
    lies += [page[:-4] + struct.pack("<I", size) for size in (0, 1, (1 << 32) - 1)]
    for lie in lies:
        original.pages[file] = lie
        original.store()
        check_job(job, right, was_readable=True)
