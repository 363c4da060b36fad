"""One damaged file that is no shard costs nothing and is rebuilt; damage in a shard costs only its own bytes."""

import json
import os
import shutil
import stat

import numpy as np
import pytest

import shardpress as sp
from tests.support import files, samples

CONTENTS = {"d/a": samples.mixed(700, 1), "d/b": samples.mixed(1500, 2), "d/c": samples.mixed(10, 3)}
FROZEN = sorted(path.parent for path in (files.REPOSITORY / "tests/frozen").rglob("manifest.json"))
HARMS = [os.unlink, lambda path: files.flip(path, path.stat().st_size // 2), lambda path: path.write_bytes(b"")]


@pytest.fixture
def dest(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, CONTENTS))
    sp.compress("d", "ds", chunk_size=256, shard_size=1024, device="cpu")
    return tmp_path / "ds"


def lists_of(dest):
    return sorted(path for pattern in ("*.json", "commits/*", "pages/*", "shards/*.idx") for path in dest.glob(pattern))


@pytest.mark.parametrize("harm", HARMS)
def test_any_one_file_that_is_no_shard(dest, tmp_path, harm):
    before = files.contents_of(dest)
    assert len(lists_of(dest)) == 2 + 4 + 3
    for number, path in enumerate(lists_of(dest)):
        name = str(path.relative_to(dest))
        harm(path)
        assert files.read_all(dest) == CONTENTS
        assert name in sp.decompress(dest, f"out{number}").warnings[-1]
        assert files.contents_of(tmp_path / f"out{number}") == CONTENTS
        assert sp.repair(dest).repaired == [name]
        assert files.contents_of(dest) == before
    assert sp.repair(dest).repaired == []


def test_a_read_warns_of_a_lost_index_once(dest, caplog):
    min(dest.glob("shards/*.idx")).unlink()
    assert files.read_all(dest) == CONTENTS
    assert caplog.text.count("it is missing; using its shard") == 1


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda path: "/".join(path.parts[-2:]))
def test_what_earlier_releases_wrote_is_rebuilt_bit_for_bit(tmp_path, frozen):
    dest = shutil.copytree(frozen, tmp_path / "ds")
    for path in [dest / "manifest.json", *dest.glob("shards/*.idx"), *dest.glob("pages/*.copy.*")]:
        path.unlink()
    assert sp.repair(dest, device="cpu").ok
    assert files.contents_of(dest) == files.contents_of(frozen)
    assert (dest / "commits").exists() == (frozen / "commits").exists()


def test_a_lost_folder_of_commits(dest):
    before = files.contents_of(dest)
    shutil.rmtree(dest / "commits")
    assert sp.repair(dest).ok and files.contents_of(dest) == before


@pytest.mark.parametrize("codec", ["ans", "bitpack", "cascaded"])
def test_the_index_of_numbers_that_look_like_the_headers_of_their_chunks(tmp_path, device, codec):
    noise = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)
    for at in range(7, 4000, 61):
        noise[at : at + 5] = [0, 0, 0, 2, 0]
    array = np.concatenate([noise, np.tile(np.uint8([0, 0, 0, 2, 0]), 999), noise[:777] % 4])
    sp.compress(array, tmp_path / "ds", codec=codec, chunk_size=512, device=device)
    [index] = tmp_path.glob("ds/shards/*.idx")
    before = index.read_bytes()
    index.unlink()
    assert np.array_equal(sp.open(tmp_path / "ds", device=device).load(), array)
    sp.repair(tmp_path / "ds", device=device)
    assert index.read_bytes() == before


@pytest.mark.parametrize("harm", [lambda data: data[:-1], lambda data: data + b"x", lambda data: data[:-1] + b"x"])
def test_the_bytes_around_a_shards_records(dest, harm):
    shard = files.shards_of(dest)[0]
    shard.write_bytes(harm(before := shard.read_bytes()))
    assert sp.repair(dest).repaired == [f"shards/{shard.name}"] and shard.read_bytes() == before


def test_what_cannot_be_rebuilt_is_left_as_it_is_and_the_rest_is_rebuilt(dest):
    first, second, _ = sorted(dest.glob("shards/*.idx"))
    for path in (files.shards_of(dest)[0], first, second):
        files.flip(path, 40)
    before = files.contents_of(dest)
    run = files.python("-m", "shardpress", "repair", dest, "--json")
    report = json.loads(run.stdout)
    assert (run.returncode, report["ok"], report["repaired"]) == (1, False, [f"shards/{second.name}"])
    assert [item["entries"] for item in report["damage"]] == [["d/a", "d/b"]]
    assert [name for name, data in files.contents_of(dest).items() if data != before[name]] == report["repaired"]


def test_both_copies_of_a_page_are_beyond_repair(dest):
    for path in dest.glob("pages/*-entries-*"):
        path.unlink()
    with pytest.raises(sp.DamageError, match="some entries cannot be listed"):
        sp.repair(dest)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_rebuilt_files_have_the_owner_and_privacy_of_the_others(dest):
    for path in dest.rglob("*.*"):
        os.chown(path, 1234, 4321)
        path.chmod(0o640)
    for path in [dest / "manifest.json", *dest.glob("shards/*.idx")]:
        path.unlink()
    sp.repair(dest)
    found = {(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) for status in map(os.stat, lists_of(dest))}
    assert found == {(1234, 4321, 0o640)}


def test_an_append_to_a_dataset_without_its_root_keeps_the_entries(dest, tmp_path):
    (dest / "manifest.json").unlink()
    sp.compress(files.write(tmp_path, {"e": b"e"}) / "e", dest, append=True)
    assert files.read_all(dest) == CONTENTS | {"e": b"e"} and sp.verify(dest).strays == []


def test_damage_is_reported_as_ranges_and_the_rest_is_salvaged(dest, tmp_path, device):
    files.flip(files.shards_of(dest)[0], -20)  # bytes 768 to 1023 of the stream
    os.truncate(files.shards_of(dest)[2], 0)  # from byte 2048 on
    with pytest.raises(sp.DamageError) as caught:
        sp.decompress(dest, "out", salvage=True, device=device)
    ranges = [(lost.entry, lost.start, lost.end) for item in caught.value.report.damage for lost in item.ranges]
    assert ranges == [("d/b", 68, 324), ("d/b", 1348, 1500), ("d/c", 0, 10)]
    left = CONTENTS["d/b"][:68] + bytes(256) + CONTENTS["d/b"][324:1348] + bytes(152)
    assert files.contents_of(tmp_path / "out") == {"d/a": CONTENTS["d/a"], "d/b.damaged": left}
    assert caught.value.report.salvaged == ["d/b.damaged"]


def test_salvaging_from_the_command_line_takes_no_entrys_name(tmp_path):
    files.write(tmp_path / "d", {"a": samples.mixed(1024), "a.damaged": b"whole"})
    sp.compress(tmp_path / "d", tmp_path / "ds", chunk_size=256)
    files.flip(files.shards_of(tmp_path / "ds")[0], 20)
    run = files.python("-m", "shardpress", "decompress", "ds", "-o", "out", "--salvage", cwd=tmp_path)
    assert run.returncode == 1 and "cannot be read: d/a, bytes 0 to 255" in run.stdout
    left = bytes(256) + samples.mixed(1024)[256:]
    assert files.contents_of(tmp_path / "out/d") == {"a.damaged": b"whole", "a.damaged.damaged": left}


def test_a_salvaged_array_still_loads(tmp_path):
    sp.compress(np.arange(1, 257), tmp_path / "ds", chunk_size=256)
    files.flip(files.shards_of(tmp_path / "ds")[0], -20)
    with pytest.raises(sp.DamageError):
        sp.decompress(tmp_path / "ds", tmp_path / "out", salvage=True)
    assert np.load(tmp_path / "out/data.npy.damaged").tolist() == [*range(1, 225), *[0] * 32]


def test_a_single_file_is_salvaged_up_to_the_damage(tmp_path):
    files.write(tmp_path, {"f": (data := samples.mixed(2000))})
    sp.compress(tmp_path / "f", tmp_path / "f.zst", format="file", chunk_size=256)
    os.truncate(tmp_path / "f.zst", (tmp_path / "f.zst").stat().st_size // 2)
    with pytest.raises(sp.DamageError) as caught:
        sp.decompress(tmp_path / "f.zst", tmp_path / "out", salvage=True)
    left = (tmp_path / "out.damaged").read_bytes()
    assert len(left) >= 256 and data.startswith(left) and not (tmp_path / "out").exists()
    assert caught.value.report.salvaged == [str(tmp_path / "out.damaged")]
