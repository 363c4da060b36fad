"""`compress --unpack`, and verifying against what it has unpacked."""

import gzip
import os

import cramjam
import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.stock import through

DATA = samples.mixed(150_000)
CONTENTS = {"a.fastq": DATA, "b/c": DATA[:70_000], "d.tar": DATA[5:999], "e": b"", "f": DATA[::-1], "g": b"snappy"}
PLAIN = {"README": b"plain", "._a.fastq.gz": b"from macOS", ".gz": b"a name"}


@pytest.fixture
def folder(tmp_path):
    packed = {
        "a.fastq.gz": gzip.compress(CONTENTS["a.fastq"]),
        "b/c.zst": through("zstd", CONTENTS["b/c"]),
        "d.tgz": gzip.compress(CONTENTS["d.tar"]),
        "e.GZ": gzip.compress(b""),
        "f.lz4": through("lz4 -q -B4", CONTENTS["f"]),
        "g.sz": bytes(cramjam.snappy.compress(CONTENTS["g"])),
    }
    return files.write(tmp_path / "in", packed | PLAIN)


def stored_in(dest):
    return {name.removeprefix("in/"): content for name, content in files.read_all(dest).items()}


def differences(dest, folder, **options):
    with pytest.raises(sp.DamageError, match="does not match") as caught:
        sp.verify(dest, against=folder, **options)
    return {item.name: item.problem for item in caught.value.report.differences}


def test_the_content_is_stored_without_the_suffix(folder, tmp_path, device, monkeypatch):
    monkeypatch.setattr("shardpress.operations.unpack.sources.LEAST_STREAM_SECONDS", 0)
    monkeypatch.setattr("shardpress.operations.unpack.sources.GROUP_SIZES", (60_000, 60_000))
    dataset = sp.compress(folder, tmp_path / "out", unpack=True, device=device, shard_size="64KiB")
    assert stored_in(tmp_path / "out") == CONTENTS | PLAIN
    assert dataset.report.size == sum(map(len, (CONTENTS | PLAIN).values()))
    report = sp.verify(tmp_path / "out", against=folder, device=device)
    assert (report.compared, report.strays, report.warnings) == (11, [], [])


def test_the_shards_of_one_file_are_its_content_in_order(folder, tmp_path):
    sp.compress(folder / "a.fastq.gz", tmp_path / "out", unpack=True, shard_size=4096, chunk_size=4096)
    assert through("zstd -d", b"".join(map(type(folder).read_bytes, sorted(tmp_path.glob("out/shards/*.zst"))))) == DATA


def test_appends_auto_and_attrs(folder, tmp_path):
    sp.compress(folder / "README", tmp_path / "out", codec="auto")
    dataset = sp.compress(folder, tmp_path / "out", unpack=True, append=True, entry_attrs={"in/f": {"k": 1}})
    assert stored_in(tmp_path / "out") == CONTENTS | PLAIN
    assert [entry.attrs for entry in dataset.entries() if entry.name == "in/f"] == [{"k": 1}]


def test_links_follow_the_new_names(folder, tmp_path):
    (folder / "b/soft.gz").symlink_to("../a.fastq.gz")
    (folder / "latest").symlink_to("b/soft.gz")
    (folder / "up").symlink_to("b/..")
    (folder / "b/via").symlink_to("../up/a.fastq.gz")
    os.link(folder / "a.fastq.gz", folder / "hard.gz")
    for links in ("keep", "follow"):
        sp.compress(folder, tmp_path / f"{links}.sp", unpack=True, links=links)
        sp.decompress(tmp_path / f"{links}.sp", tmp_path / links)
        assert {(tmp_path / links / "in" / name).read_bytes() for name in ("b/soft", "hard")} == {DATA}
        assert sp.verify(tmp_path / f"{links}.sp", against=folder).ok
    assert {(tmp_path / "keep/in" / name).read_bytes() for name in ("latest", "b/via")} == {DATA}


def test_only_one_layer_is_taken_off(tmp_path):
    folder = files.write(
        tmp_path / "in", {"x.gz": gzip.compress(b"x"), "x.gz.gz": gzip.compress(inner := gzip.compress(b"y"))}
    )
    sp.compress(folder, tmp_path / "out", unpack=True)
    assert stored_in(tmp_path / "out") == {"x": b"x", "x.gz": inner}
    assert sp.verify(tmp_path / "out", against=folder).compared == 3


@pytest.mark.parametrize("other", ["a.fastq", "a.fastq.zst", "a.fastq/inside"])
def test_clashing_names_are_an_error(folder, tmp_path, other):
    files.write(folder, {other: through("zstd", b"other")})
    with pytest.raises(sp.UsageError, match=r"both be stored as 'in/a\.fastq'"):
        sp.compress(folder, tmp_path / "out", unpack=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "broken",
    [gzip.compress(DATA)[:-9], gzip.compress(DATA) + b"\n", b"", b"plain"],
    ids=["cut", "trailing", "empty", "plain"],
)
def test_nothing_is_committed_of_a_doubtful_source(folder, tmp_path, broken):
    files.write(folder, {"z.gz": broken})
    with pytest.raises(sp.DamageError, match=r"z\.gz") as caught:
        sp.compress(folder, tmp_path / "out", unpack=True)
    assert not isinstance(caught.value, sp.TrailingBytesError) and not (tmp_path / "out/manifest.json").exists()
    (folder / "z.gz").unlink()
    sp.compress(folder, tmp_path / "out", unpack=True)
    assert sp.verify(tmp_path / "out").strays == []


def test_trailing_bytes_can_be_allowed(folder, tmp_path):
    files.write(folder, {"z.gz": gzip.compress(DATA) + b"\r\n"})
    [warning] = sp.compress(folder, tmp_path / "out", unpack=True, allow_trailing=True).report.warnings
    assert "z.gz" in warning and stored_in(tmp_path / "out")["z"] == DATA
    with pytest.raises(sp.TrailingBytesError, match=r"z\.gz' may be cut"):
        sp.verify(tmp_path / "out", against=folder)
    assert sp.verify(tmp_path / "out", against=folder, allow_trailing=True).ok


@pytest.mark.parametrize("snapshot", [False, True])
def test_verify_finds_what_differs(folder, tmp_path, monkeypatch, snapshot):
    """A snapshot of the plain files has entries of several extents, and holes."""
    monkeypatch.setattr("shardpress.operations.unpack.comparing.HELD_NBYTES", 40_000)
    files.write(folder, {"holed.gz": gzip.compress(bytes(1 << 20))})
    if snapshot:
        os.truncate(files.write(tmp_path / "plain/in", CONTENTS | PLAIN | {"holed": b""}) / "holed", 1 << 20)
    options = {"snapshot": "s"} if snapshot else {"unpack": True}
    sp.compress(tmp_path / "plain/in" if snapshot else folder, tmp_path / "out", **options)
    assert sp.verify(tmp_path / "out", against=folder).ok
    changed = {"a.fastq.gz": DATA[:99_999] + b"?" + DATA[100_000:], "d.tgz": b"", "e.GZ": b"x", "new.gz": b""}
    files.write(folder, {name: gzip.compress(content) for name, content in changed.items()})
    files.write(folder, {"holed.gz": gzip.compress(bytes((1 << 20) - 1) + b"x")})
    assert differences(tmp_path / "out", folder) == {
        "in/a.fastq": "it differs at byte 99999",
        "in/d.tar": "it unpacks to 0 bytes, but has 994 in the dataset",
        "in/e": "it unpacks to 1 bytes, but has 0 in the dataset",
        "in/holed": "it differs at byte 1048575",
        "in/new.gz": "it is not in the dataset",
    }


@pytest.mark.parametrize("options", [{"snapshot": "s"}, {"error_bound": 0.1}, {"format": "file"}])
def test_what_it_does_not_go_with(folder, tmp_path, options):
    with pytest.raises(sp.UsageError, match="--unpack"):
        sp.compress(folder / "a.fastq.gz", tmp_path / "out", unpack=True, **options)
