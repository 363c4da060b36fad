"""A dataset's lists are trees, so that a lookup or a commit costs a path and not the whole."""

import random
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.formats.dataset import layout
from shardpress.formats.dataset.entries import Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import Manifest
from shardpress.formats.dataset.pages import page
from shardpress.formats.dataset.storage import storage_at
from shardpress.operations.commit import change
from shardpress.sizes import MIB
from tests.support import files
from tests.support.formats.specification import Reader
from tests.support.pages import shrink_pages
from tests.support.steps import Steps

TINY = {"chunk_size": 256, "shard_size": 256, "device": "cpu"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def path_to(reader, references, key):
    """The files of the pages from the root down to the leaf that holds a key."""
    reference = [references[0], *(own for own in references if own["start"] <= key)][-1]
    below = path_to(reader, reader.page(reference)["pages"], key) if reference["depth"] else []
    return [reference["file"], *below]


def append(contents):
    files.write(Path(), contents | {"list": "\n".join(contents).encode()})
    return sp.compress(None, "ds", files_from="list", append=True, **TINY)


@pytest.mark.parametrize(
    ("count", "prefix", "leaf_rows"),
    [(600, "é" * 4000, 1), (20_000, "d", 4096), pytest.param(1_000_000, "d", 4096, marks=pytest.mark.slow)],
    ids=["long names", "some pages", "a million"],
)
def test_the_root_stays_small_and_a_lookup_reads_one_path(monkeypatch, count, prefix, leaf_rows):
    monkeypatch.setitem(change.LEAF_ROWS, page.ENTRIES, leaf_rows)
    monkeypatch.setattr(change, "LONG_LEAF_FACTOR", 1)
    for folder in layout.FOLDERS:
        Path(folder).mkdir()
    entries = [Entry(f"{prefix}/{number:07}", "file", 0, 0o644, number) for number in range(count)]
    first = change.Change(storage_at("."), layout.batch_name(1), None, 1)
    first.add_entries(EntryTable.of(entries), {})
    Path("manifest.json").write_bytes(root := first.root.to_bytes())
    assert len(root) < MIB / 2 and len(first.root.latest.entry_pages) > 1

    wanted, reader = entries[count // 2], Reader(".")
    needed = path_to(reader, reader.root["latest"]["entry_pages"], wanted.name)
    for path in set(Path("pages").iterdir()) - set(map(Path, needed)):
        path.unlink()
    assert len(needed) <= 2 and Manifest(storage_at(".")).find(wanted.name) == wanted


def test_long_leaves_take_appends_and_snapshots(monkeypatch):
    shrink_pages(monkeypatch, leaf_rows=3, in_root=16, in_page=16)
    monkeypatch.setattr(change, "MANY_ENTRIES", 20)
    append(contents := {f"f{number:02}": bytes([number]) for number in range(24)})
    assert [leaf["rows"] for leaf in Reader("ds").root["latest"]["entry_pages"]] == [12, 12]
    append(more := {"f05-more": b"more"})
    dataset = sp.compress(sorted(contents | more), "ds", snapshot="one", **TINY)
    assert {entry.name: dataset.read(entry.name) for entry in dataset.entries()} == contents | more
    assert sp.verify("ds").ok


@pytest.mark.parametrize("name", ["a", "f40-more", "z"])
def test_an_append_rewrites_only_the_paths_that_it_changes(monkeypatch, name):
    shrink_pages(monkeypatch, leaf_rows=3, in_root=2, in_page=3)
    append({f"f{number:02}": bytes([number]) * 256 for number in range(80)})
    reader, before = Reader("ds"), set(files.contents_of(Path("ds/pages")))
    paths = path_to(reader, reader.root["latest"]["entry_pages"], name)
    paths += path_to(reader, reader.root["shard_pages"], reader.root["end"])
    assert len(paths) == 2 * 4 and len(before) > 150

    assert append({name: b"new"}).read(name) == b"new"
    after = set(files.contents_of(Path("ds/pages")))
    assert before - after <= {Path(copy).name for file in paths for copy in layout.page_copies(file)}
    assert len(after - before) <= 2 * 2 * (len(paths) + 1)  # each may have been split, and each has a copy
    assert sp.verify("ds").strays == []


@pytest.mark.parametrize(("seed", "leaf_rows", "in_root", "in_page"), [(0, 1, 1, 3), (1, 2, 2, 3), (2, 3, 2, 4)])
@pytest.mark.long
def test_random_appends_agree_with_a_dict(monkeypatch, seed, leaf_rows, in_root, in_page):
    shrink_pages(monkeypatch, leaf_rows=leaf_rows, in_root=in_root, in_page=in_page)
    chance, model = random.Random(seed), {}

    def random_name():
        return "/".join(
            "".join(chance.choices("ab-.é0", k=chance.randint(0, 2))) + "x" for _ in range(chance.randint(1, 3))
        )

    def clash(a, b):
        return f"{a}/".startswith(f"{b}/") or f"{b}/".startswith(f"{a}/")

    for turn in range(40):
        new = {}
        for name in (random_name() for _ in range(chance.choice([1, 1, 2, 6]))):
            if not any(clash(name, other) for other in new):
                new[name] = chance.randbytes(chance.choice([0, 1, 100, 600]))
        files.write(Path(f"{turn}"), new | {"list": "\n".join(new).encode()})
        with monkeypatch.context() as patch:
            patch.chdir(f"{turn}")
            if any(clash(name, other) for name in new for other in model):
                with pytest.raises((sp.StorageError, sp.UsageError), match=r"already has|cannot be stored together"):
                    sp.compress(None, "../ds", files_from="list", append=True, **TINY)
            else:
                sp.compress(None, "../ds", files_from="list", append=True, **TINY)
                model |= new
        dataset = sp.open("ds")
        assert dataset.names == sorted(model) and all((name in dataset) == (name in model) for name in new)
    reader = Reader("ds")
    assert files.read_all("ds") == reader.contents()["initial"] == model and sp.verify("ds").strays == []
    assert min(tree[0]["depth"] for tree in (reader.root["latest"]["entry_pages"], reader.root["shard_pages"])) >= 2


def test_a_snapshot_finds_its_parent_and_a_taken_name_in_any_leaf(monkeypatch):
    shrink_pages(monkeypatch, leaf_rows=2, in_root=2, in_page=2)
    files.write(Path(), {"a": b"a", "b": b"b", "c": b"c"})
    for number, source in enumerate("aaaabbbbb"):
        sp.compress(source, "history", snapshot=f"{source}{number}")
    storage = storage_at("history")
    sources = {snapshot.name[0]: snapshot.sources for snapshot in Manifest(storage).snapshots()}
    destination = Steps("c", "history", snapshot="new").plan._destination
    assert [destination.parent_in(own).name for own in (sources["a"], sources["b"], "other")] == ["a3", "b8", "b8"]
    for name in ("a0", "b5", "b8"):
        with pytest.raises(sp.StorageError, match="already has a snapshot"):
            sp.compress("c", "history", snapshot=name)
