"""Names, folders and links, and how many pages a question reads."""

import os
import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import fsspec
import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages.reader import PageReader
from shardpress.formats.dataset.storage import storage_at
from shardpress.native.texts import Texts
from shardpress.operations.commit.change import Change
from tests.support import files
from tests.support.pages import shrink_pages

GLOBS = ["*", "a*", "*/*", "a/*", "**", "**/b", "a*/**/a*", "?/a?*", "[ab]/*/", "*/a/*", "a.*/b*", "a/b", "none/*"]


def facts(infos):
    return {info["name"]: (info["type"], info["size"] * (info["type"] == "file")) for info in infos}


@pytest.mark.parametrize("seed", range(3))
def test_it_lists_what_the_folder_does(seed, stored, monkeypatch):
    """The names sort on both sides of the slash, and pages end anywhere."""
    shrink_pages(monkeypatch, leaf_rows=5, in_root=2, in_page=3)
    rng, parts = random.Random(seed), ["a", "a.b", "a b", "a0", "ab", "b", "é"]
    names = {"/".join(rng.choices(parts, k=rng.randint(1, 4))) for _ in range(70)}
    Path("t/hollow").mkdir(parents=True)
    fs = stored({name: name.encode() for name in names if not any(other.startswith(f"{name}/") for other in names)})
    local = fsspec.filesystem("dir", path=os.getcwd(), target_protocol="file")
    for path in local.find("t", withdirs=True):
        assert facts(fs.ls(path)) == facts(local.ls(path))
        assert facts([fs.info(path)]) == facts([local.info(path)])
        assert fs.find(path, maxdepth=2, withdirs=True) == local.find(path, maxdepth=2, withdirs=True)
    for pattern in GLOBS:
        assert fs.glob(f"t/{pattern}") == list(map(os.path.relpath, local.fs.glob(f"t/{pattern}"))), pattern
    assert sorted(fs.walk("t")) == sorted((top, sorted(folders), sorted(own)) for top, folders, own in os.walk("t"))
    assert fs.du("t") == local.du("t") and fs.glob("*") == fs.ls("", detail=False) == ["t"]


def test_odd_names_and_spellings(stored):
    fs = stored({name: os.fsencode(name) for name in [*files.ODD_NAMES, "a::b"]})
    assert {fs.cat_file(name) for name in fs.find("")} == set(map(os.fsencode, os.listdir("t")))
    for spelling in ("/t/-dash", "./t//-dash", "shardpress://t/-dash", "t/../t/-dash", Path("t/-dash")):
        assert fs.cat(spelling) == b"-dash"
    assert not fs.exists("../t") and not fs.exists("t/-dash/below")


def test_times_and_modes(stored):
    os.utime(files.write(Path("t"), {"a": b"1"}) / "a", (0, 1_000_000_000))
    os.chmod("t/a", 0o640)
    fs = stored({})
    assert fs.modified("t/a") == datetime.fromtimestamp(1_000_000_000, UTC)
    assert fs.ls("t") == [fs.info("t/a")] and fs.info("t/a")["mode"] == os.stat("t/a").st_mode


def test_arrays_are_files_in_implied_folders():
    sp.compress({"model": {"head": {"bias": np.arange(3)}, "scale": np.ones(2)}}, "t.sp", device="cpu")
    fs = fsspec.filesystem("shardpress", fo="t.sp")
    assert fs.find("", withdirs=True) == ["model", "model/head", "model/head/bias", "model/scale"]
    assert fs.isdir("model/head") and not fs.exists("model/he") and fs.ls("model")[0] == fs.info("model/head")
    assert fs.cat("model/head/bias") == np.arange(3).tobytes()


def test_links(stored):
    files.write(Path("t"), {"v2/a": b"data"})
    broken = {"absolute": "/v2/a", "circle": "circle", "dangling": "none", "outside": "../../a"}
    for name, target in {"file": "v2/a", "latest": "v2", "v2/up": "..", **broken}.items():
        os.symlink(target, f"t/{name}")
    fs = stored({})
    assert fs.cat("t/file") == fs.cat("t/latest/up/latest/a") == b"data"
    assert fs.info("t/file") == fs.info("t/v2/a") | {"name": "t/file", "islink": True, "destination": "v2/a"}
    assert fs.ls("t/latest", detail=False) == ["t/latest/a", "t/latest/up"] and not fs.info("t/latest/a")["islink"]
    assert fs.glob("t/*/a") == ["t/latest/a", "t/v2/a"] and fs.glob("t/**/a") == ["t/v2/a"]
    assert [top for top, _, _ in fs.walk("t")] == ["t", "t/v2"] and fs.find("t/latest") == ["t/latest/a"]
    assert {info["name"] for info in fs.ls("t") if info["type"] == "link"} == {f"t/{name}" for name in broken}
    for name in broken:
        assert fs.lexists(f"t/{name}") and not fs.exists(f"t/{name}")
        with pytest.raises(FileNotFoundError, match="is a symlink to"):
            fs.open(f"t/{name}")


def test_a_lost_page_is_no_absence(stored):
    fs = stored({"a": b"1"})
    for page in Path("t.sp/pages").glob("*-entries-*"):
        files.flip(page, 20)
    for question in (fs.exists, fs.isfile, fs.isdir, fs.find, fs.glob, lambda path: list(fs.walk(path))):
        with pytest.raises(sp.DamageError):
            question("t/a")


def list_a_million_files(dest):
    """Add copies of the dataset's last entry, in a thousand folders. Real files would take minutes."""
    base, numbers = Manifest(storage := storage_at(dest)), np.arange(1_000_000)
    digits, last = Texts.of([f"{number:03}" for number in range(1000)]), base.entry_table()[numbers * 0 - 1]
    names = Texts.joined(b"t/", digits[numbers // 1000], b"/", digits[numbers % 1000])
    change = Change(storage, base.root.origin, base, base.root.generation + 1)
    change.update(latest=replace(base.snapshot, entry_pages=[]))
    change.add_entries(EntryTable(names, last.rows, last.details), {})
    Path(dest, "manifest.json").write_bytes(change.root.to_bytes())


def test_a_question_reads_only_its_pages_of_a_million_entries(stored, monkeypatch):
    stored({"a": b"data"})
    list_a_million_files("t.sp")
    pages, load = [], PageReader.load
    monkeypatch.setattr(PageReader, "load", lambda *arguments: pages.append(arguments[1]) or load(*arguments))
    fs = fsspec.filesystem("shardpress", fo="t.sp")
    assert sp.open("t.sp").info()["entries"] == 1_000_000 and not pages
    assert fs.cat("t/500/500") == b"data" and len(pages) <= 3  # a branch, a leaf and the shards
    for question, answer, most_pages in [
        (lambda: fs.ls("", detail=False), ["t"], 4),
        (lambda: fs.exists("t/900/none"), False, 2),
        (lambda: len(fs.ls("t/300")), 1000, 3),
        (lambda: len(fs.glob("t/70?/00*")), 100, 5),
        (lambda: fsspec.open("shardpress://t/500/501::t.sp").open().read(), b"data", 0),
    ]:
        pages.clear()
        assert question() == answer and len(pages) <= most_pages
