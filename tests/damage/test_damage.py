"""Any cut or flipped bit is found and named, no read gives wrong bytes, and the rest is restored."""

import os
import shutil
import zlib

import numpy as np
import pytest
import zstandard

import shardpress as sp
from tests.support import files, samples
from tests.support.pages import shrink_pages

# Two shards of two chunks: a and b share the first chunk, and c lies in both shards.
CONTENTS = {"d/a": b"a" * 100, "d/b": samples.mixed(300), "d/c": samples.mixed(200, 1), "d/e": b"e" * 400}


@pytest.fixture
def dest(tmp_path, request):
    options = {"codec": getattr(request, "param", None), "chunk_size": 256, "shard_size": 512, "device": "cpu"}
    sp.compress(files.write(tmp_path, CONTENTS) / "d", tmp_path / "ds", **options)
    return tmp_path / "ds"


def damage_in(dest, **options):
    with pytest.raises(sp.DamageError) as caught:
        sp.verify(dest, **{"device": "cpu", **options})
    assert not caught.value.report.ok
    return caught.value.report.damage


def unreadable_in(dest):
    dataset, names = sp.open(dest), []
    for name, data in CONTENTS.items():
        try:
            assert dataset.read(name) == data
        except sp.DamageError:
            names.append(name)
    return names


def variations(data, is_exhaustive):
    step = 1 if is_exhaustive else 5
    for at in range(0, len(data), step):
        yield data[:at]
        for bit in range(8) if is_exhaustive else [at % 8]:
            yield data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
    yield data[:-1]
    yield data + b"\0"


@pytest.mark.parametrize("is_exhaustive", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.long
def test_every_cut_and_flip_in_every_file(dest, is_exhaustive):
    stored = files.contents_of(dest)
    assert len(stored) == 2 + 4 + 4
    for name, data in stored.items():
        for variation in variations(data, is_exhaustive):
            (dest / name).write_bytes(variation)
            [damage] = damage_in(dest)
            assert (damage.file, damage.entries) == (name, unreadable_in(dest))
            assert name.endswith(".zst") or not damage.entries
        (dest / name).write_bytes(data)


@pytest.mark.parametrize("dest", ["zstd", "lz4"], indirect=True)
def test_each_back_end_finds_each_damaged_chunk(dest, device):
    shard = files.shards_of(dest)[0]
    data, outcomes = shard.read_bytes(), set()
    for variation in variations(data, is_exhaustive=False):
        shard.write_bytes(variation)
        [damage] = damage_in(dest, device=device)
        assert [damage] == damage_in(dest)
        outcomes.add("".join(name[-1] for name in damage.entries))
    assert outcomes == {"", "ab", "bc", "abc"}


def test_a_cut_is_found_though_the_buffer_still_holds_the_same_bytes(tmp_path, device):
    sp.compress(
        files.write(tmp_path, {"zeros": bytes(4096)}) / "zeros", tmp_path / "ds", shard_size=256, chunk_size=256
    )
    os.truncate(files.shards_of(tmp_path / "ds")[-1], 10)
    assert damage_in(tmp_path / "ds", device=device)[0].entries == ["zeros"]


@pytest.mark.parametrize("in_its_place", [lambda path: None, os.mkdir, os.mkfifo])
def test_a_lost_shard_costs_only_its_entries(dest, tmp_path, in_its_place):
    [path] = dest.glob("shards/*-000000001-*.zst")
    path.unlink()
    in_its_place(path)
    with pytest.raises(sp.DamageError, match=r"entries affected: 'd/c', 'd/e'") as caught:
        sp.decompress(dest, tmp_path / "out")
    assert caught.value.report.damage == damage_in(dest)
    assert os.listdir(tmp_path / "out") == ["d"]
    assert files.contents_of(tmp_path / "out") == {name: CONTENTS[name] for name in ("d/a", "d/b")}
    assert sp.decompress(dest, tmp_path / "some", only="d/b").damage == []


def test_a_damaged_entry_does_not_replace_a_good_file(dest, tmp_path):
    files.flip(files.shards_of(dest)[0], 20)
    with pytest.raises(sp.DamageError):
        sp.decompress(dest, tmp_path, overwrite=True)
    assert files.contents_of(tmp_path / "d") == {name[2:]: data for name, data in CONTENTS.items()}


def test_shards_in_each_others_place(dest):
    first, second = files.shards_of(dest)
    shutil.copyfile(first, second)
    assert [damage.entries for damage in damage_in(dest)] == [["d/c", "d/e"]]


def test_a_damaged_root_is_made_up_for_by_its_copy(dest, tmp_path, caplog):
    (dest / "manifest.json").write_bytes(b"")
    assert sp.decompress(dest, tmp_path / "out").warnings
    assert files.contents_of(tmp_path / "out") == CONTENTS
    assert "manifest.json is damaged" in caplog.text

    files.flip(next(dest.glob("commits/root-*")), 200)
    assert [(damage.file, damage.loses_unlisted_entries) for damage in damage_in(dest)] == [("manifest.json", True)]


@pytest.mark.parametrize(
    ("kind", "text", "restored"),
    [("entries", '"d/e"', ["d/a", "d/b", "d/c"]), ("shards", "-000000001-", ["d/a", "d/b"])],
)
def test_losing_both_copies_of_a_page_costs_only_that_page(tmp_path, monkeypatch, kind, text, restored):
    shrink_pages(monkeypatch, leaf_rows=1, in_root=16, in_page=64)
    sp.compress(files.write(tmp_path, CONTENTS) / "d", tmp_path / "ds", chunk_size=256, shard_size=512)
    for path in tmp_path.glob(f"ds/pages/*-{kind}-*"):
        if text in zstandard.decompress(path.read_bytes()).decode():
            path.unlink()
    assert len(damage_in(tmp_path / "ds")) == 2
    with pytest.raises(sp.DamageError):
        sp.decompress(tmp_path / "ds", tmp_path / "out")
    assert sorted(files.contents_of(tmp_path / "out")) == restored


def test_strays_are_reported_but_are_no_damage(dest):
    files.write(dest, {"shards/extra.zst": b""})
    assert sp.verify(dest).strays == ["shards/extra.zst"]


def test_against_finds_every_kind_of_difference(tmp_path, device):
    source = files.awkward_tree(tmp_path / "d")
    sp.compress(source, tmp_path / "ds", shard_size="128KiB", device="cpu")
    for offset in (300_000, 140_000):
        files.flip(source / "deep/er/mixed", offset)
    files.write(source, {"new": b"", "tiny/03": b"four"})
    for name in ("link", "empty", "tiny/04"):
        (source / name).unlink()
    (source / "link").symlink_to("elsewhere")
    (source / "empty").mkdir()
    (source / "tiny/05").chmod(0o700)

    with pytest.raises(sp.DamageError, match="is whole, but does not match") as caught:
        sp.verify(tmp_path / "ds", against=[source], device=device)
    assert {item.name: item.problem for item in caught.value.report.differences} == {
        "d/deep/er/mixed": "it differs at byte 140000",
        "d/empty": "it is a folder, but a file in the dataset",
        "d/link": "it points to 'elsewhere', but to 'deep/er/mixed' in the dataset",
        "d/new": "it is not in the dataset",
        "d/tiny/03": "it has 4 bytes, but 3 in the dataset",
    }
    modes, absent = caught.value.report.warnings
    assert "'d/tiny/05'" in modes and "'d/tiny/04'" in absent
    assert sp.verify(tmp_path / "ds", against=source, exclude=["mixed", "empty", "link", "new", "03"]).ok


def test_against_compares_bytes_and_not_checksums(tmp_path):
    data = np.zeros(1000, np.uint8)
    sp.compress(files.write(tmp_path, {"f": data.tobytes()}) / "f", tmp_path / "ds")
    data[500:505] = list(bytes.fromhex("410671db01"))  # the polynomial itself, which leaves a CRC-32 as it was
    assert zlib.crc32(data) == zlib.crc32(bytes(1000))
    with pytest.raises(sp.DamageError, match="does not match"):
        sp.verify(tmp_path / "ds", against=files.write(tmp_path, {"f": data.tobytes()}) / "f")


def test_against_takes_a_folder_that_the_entries_imply(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"d/sub/f": b"f", "list": b"d/sub/f"}))
    sp.compress(None, "ds", files_from="list")
    assert sp.verify("ds", against="d").compared == 3
