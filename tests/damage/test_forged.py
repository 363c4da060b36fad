"""Manifests whose checksums are right but whose contents are not."""

import os
import struct

import pytest

import shardpress as sp
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import EntryTable
from tests.support import files
from tests.support.forgery import Forgery


@pytest.fixture
def dest(tmp_path):
    source = files.write(tmp_path / "d", {"a": b"aaaa", "b": b"bb"})
    (source / "a-link").symlink_to(tmp_path / "outside")
    (tmp_path / "outside").mkdir()
    sp.compress(source, tmp_path / "ds")
    return tmp_path / "ds"


def test_unknown_keys_and_levels_are_ignored(dest):
    forgery = Forgery(dest)
    for record in (forgery.root, forgery.entries, forgery.shards, forgery.index, forgery.index["recipe"]):
        record["from-the-future"] = [1]
    for recipe in (forgery.index["recipe"], *forgery.root["recipes"]):
        recipe["codec"]["options"] = {"level": 22, "from-the-future": 1}
    forgery.store()
    assert files.read_all(dest) == {"d/a": b"aaaa", "d/b": b"bb"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda f: f.root.update(version=3), "format version 3"),
        (lambda f: f.index.update(version=2), "format version 2"),
        (lambda f: f.root.update(requires=["teleport"]), "'teleport'"),
        (lambda f: f.index["recipe"]["codec"].update(name="os.system"), "'os.system'"),
        (lambda f: f.index["recipe"]["codec"].update(version=7), "version 7 of the codec 'zstd'"),
        (lambda f: f.index["recipe"].update(filters=["twist"]), "'twist'"),
        (lambda f: f.index["recipe"].update(container="box"), "'box'"),
        (lambda f: f.entries["kind"].__setitem__(1, "hologram"), "'hologram'"),
    ],
)
def test_what_is_unknown_is_refused_by_name(dest, edit, message):
    edit(forgery := Forgery(dest))
    forgery.store()
    with pytest.raises(sp.UnsupportedError, match=message):
        files.read_all(dest)


@pytest.mark.parametrize(
    "name", ["d/a-link/x", "d/b/../../../outside/x", "d/b//x", "d/b/.", "d/b\0", "d/a/x", "d/a-link"]
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_no_name_leads_out_of_the_target(dest, tmp_path, name, overwrite):
    forgery = Forgery(dest)
    forgery.entries["name"][-1] = name
    forgery.store()
    with pytest.raises(sp.DamageError):
        sp.decompress(dest, tmp_path / "out", overwrite=overwrite)
    assert os.listdir(tmp_path / "outside") == [] and files.contents_of(tmp_path / "out") == {}


def test_an_absolute_name_is_refused(dest, tmp_path):
    forgery = Forgery(dest)
    forgery.entries["name"][0], forgery.entries["kind"][0] = str(tmp_path / "outside/x"), "file"
    forgery.store()
    with pytest.raises(sp.DamageError, match="unsafe name"):
        sp.decompress(dest, tmp_path / "out")
    assert os.listdir(tmp_path / "outside") == []


def test_entries_may_share_bytes(dest, tmp_path):
    forgery = Forgery(dest)
    forgery.entries["gap"][-1] = -1
    forgery.store()
    sp.decompress(dest, tmp_path / "out")
    assert files.contents_of(tmp_path / "out") == files.read_all(dest) == {"d/a": b"aaaa", "d/b": b"ab"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda f: f.entries["gap"].__setitem__(-1, 1),
        lambda f: f.entries["gap"].__setitem__(-1, -5),
        lambda f: f.entries.update(extents={"d/b": [2, 5]}),
        lambda f: f.entries.update(extents={"d/b": [1, 4]}),
        lambda f: f.entries.update(extents={"d/b": [2, 4, 0, 0]}),
        lambda f: f.entries.update(extents={"d/b": [2, -2]}),
        lambda f: f.shards.update(erased=[[5, 6]]),
        lambda f: (f.root.update(end=8), f.entries["gap"].__setitem__(-1, 2)),
        lambda f: f.root.update(shard_pages=[]),
    ],
)
def test_bytes_that_no_shard_holds_are_damage_and_never_zeros(dest, tmp_path, edit):
    edit(forgery := Forgery(dest))
    forgery.store()
    for use in (files.read_all, sp.verify, lambda dest: sp.decompress(dest, tmp_path / "out")):
        with pytest.raises(sp.DamageError):
            use(dest)
    assert not (tmp_path / "out/d/b").exists()


@pytest.mark.parametrize("name", ["../outside/x", "shards/../../outside/x", "manifest.json", "pages/notes.txt"])
def test_garbage_names_no_file_but_ours(dest, name):
    forgery = Forgery(dest)
    forgery.root["garbage"] = [name]
    forgery.store()
    with pytest.raises(sp.DamageError, match="not ours"):
        sp.open(dest)


def test_no_job_commits_a_root_that_readers_would_reject(dest, tmp_path):
    sp.compress(files.write(tmp_path, {"new": b"new"}) / "new", dest, snapshot="new")
    forgery = Forgery(dest)
    forgery.root["stored_size"] = 0
    forgery.store()
    with pytest.raises(sp.DamageError, match="was left as it is"):
        sp.forget(dest, "initial")
    assert sp.open(dest, at="initial").read("d/a") == b"aaaa"


@pytest.mark.parametrize("is_latest", [False, True])
def test_no_snapshot_is_newer_than_the_next_or_the_root(dest, tmp_path, is_latest):
    sp.compress(tmp_path / "d", dest, snapshot="new")
    forgery = Forgery(dest)
    [earlier] = forgery.pages[forgery.root["snapshot_pages"][0]["file"]]["snapshots"]
    (forgery.root["latest"] if is_latest else earlier)["generation"] = 9
    forgery.store()
    with pytest.raises(sp.DamageError):
        sp.open(dest).snapshots()


def test_an_enormous_size_allocates_nothing(dest, tmp_path):
    forgery = Forgery(dest)
    chunks, chunk_size = 1 << 15, 4 << 20  # 128 GiB, and every part of the manifest agrees
    forgery.index["recipe"]["chunk_size"] = chunk_size
    forgery.table = b"".join(struct.pack("<I", value) * chunks for value in (chunk_size, 5, 0, 0))
    forgery.root["end"] = forgery.shards["size"][0] = chunks * chunk_size
    forgery.shards["stored_size"][0] = len(bytes.fromhex(forgery.index["head"] + forgery.index["tail"])) + 5 * chunks
    forgery.entries["size"][-1] = chunks * chunk_size - 4
    forgery.store()
    with pytest.raises(sp.DamageError, match="cannot read 'd/b' at byte 0"):
        sp.open(dest).read("d/b")
    with pytest.raises(sp.DamageError):
        sp.decompress(dest, tmp_path / "out")
    assert files.contents_of(tmp_path / "out") == {}


def test_deep_names_cannot_multiply_in_memory():
    entries = [Entry(f"{number}" + "/a" * 2000, "file", 0, 0, 0) for number in range(100)]
    assert len(EntryTable.of(entries[:1]).folders) == 2000
    with pytest.raises(sp.DamageError, match="nested too deeply"):
        len(EntryTable.of(entries).folders)
