"""Data written by earlier releases opens, whole."""

import json
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from blake3 import blake3

import shardpress as sp
from shardpress.codecs.filters import FILTERS
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.registry import CODECS
from shardpress.formats.dataset.entries import FOLDER, KINDS
from shardpress.formats.dataset.layout import FORMAT_VERSION
from shardpress.formats.single_file.formats import FILE_CONTAINERS
from tests.frozen import freeze
from tests.frozen.freeze_arrays import COUNTS, sample_tree
from tests.frozen.freeze_numbers import digest
from tests.frozen.freeze_snapshots import book, describe_tree, freeze_snapshots
from tests.frozen.freeze_values import sample_values
from tests.frozen.freeze_weights import sample_weights
from tests.support import files
from tests.support.arrays import described
from tests.support.formats.specification import STOCK_DECODERS, Reader, cut
from tests.support.pages import shrink_pages

FROZEN = Path(__file__).parent
SAMPLES = {path.parent.name: path.parent for path in sorted(FROZEN.glob("*/expected.json"))}
WITH_SNAPSHOTS = {path.parent.name: path.parent for path in sorted(FROZEN.glob("*/snapshots.json"))}
DATASETS = sorted(path.parent for path in FROZEN.glob("*/*/manifest.json"))
STRUCTURES = {"snapshot_pages", "piece_pages", "garbage_pages", "erased range", "inner page", "hole", "shifted pieces"}
STRUCTURES |= {f"column {key}" for key in ("gap", "extents", "uid", "gid", "link", "sparse", "xattrs", "inode")}


def kinds_in_dataset(dest):
    dataset = sp.open(dest)
    info = dataset.info()
    for recipe, total in zip(info["recipes"], info["recipe_totals"] or [info], strict=True):
        if total["size"]:
            yield "codec {name} {version}".format(**recipe["codec"])
            yield from ("filter {name} {version}".format(**step) for step in recipe["filters"])
    yield from ["lossy shard"] * dataset.lossy
    entries = list(dataset.entries())
    for entry in entries:
        yield entry.kind
        if entry.kind == FOLDER and not any(other.name.startswith(f"{entry.name}/") for other in entries):
            yield "empty folder"
        if entry.array:
            yield "array in blocks" if "blocks" in entry.array else f"array in {entry.array['order']} order"
            yield from ["array of ml_dtypes"] * ("ml_dtype" in entry.array)
            yield from ["array with fields"] * isinstance(entry.array["dtype"], list)
            yield from ["lone array"] * (len(entries) == 1)


def kinds_that_open_on_the_cpu(folder):
    for root in folder.glob("*/manifest.json"):
        assert sp.verify(root.parent, device="cpu").ok
        yield from kinds_in_dataset(root.parent)
    for blob in map(Path.read_bytes, folder.glob("*.blob")):
        assert sp.decode(blob).nbytes == sp.inspect(blob).size
        yield "lossy blob" if sp.inspect(blob).lossy else "blob"
    for file in folder.glob("sample.*"):
        yield f"single file of {sp.verify(file, device='cpu').codec}"


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_there_is_a_sample_of_every_codec_filter_and_kind_of_entry(writer):
    """Their bytes are the same in every version. `python -m tests.frozen.freeze --help` says how to write one."""
    wanted = {f"codec {name} {codec.format_version}" for name, codec in CODECS.items()}
    wanted |= {f"filter {name} {step.format_version}" for name, step in FILTERS.items()}
    wanted |= {f"single file of {codec}" for codec in FILE_CONTAINERS}
    wanted |= {*KINDS, "empty folder", "lossy shard", "blob", "lossy blob"}
    wanted |= {"array in C order", "array in F order", "array in blocks"}
    wanted |= {"array of ml_dtypes", "array with fields", "lone array"}
    folders = FROZEN.glob(f"v*-{writer}")
    assert wanted - {kind for folder in folders for kind in kinds_that_open_on_the_cpu(folder)} == set()


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_it_opens(sample, tmp_path, device):
    assert sp.verify(sample / "dataset", device=device).strays == []
    sp.decompress(sample / "dataset", tmp_path, device=device)
    assert freeze.describe(tmp_path / "data") == json.loads((sample / "expected.json").read_text())
    dataset = sp.open(sample / "dataset")
    assert dataset.attrs == dataset.entry("data/mixed").attrs == freeze.ATTRS
    assert np.array_equal(sp.decode((sample / "array.blob").read_bytes()), freeze.sample_array())


@pytest.mark.parametrize(
    "file", sorted(FROZEN.glob("v*-files-*/sample.*")), ids=lambda file: file.parent.name + file.suffix
)
def test_a_single_file_opens(file, tmp_path, device):
    sp.decompress(file, tmp_path, device=device)
    assert (tmp_path / "sample").read_bytes() == freeze.sample_content()


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_numbers_decode_to_the_same_bits(writer, tmp_path, device):
    sample = FROZEN / f"v1-numbers-{writer}"
    sp.decompress(sample / "dataset", tmp_path, device=device)
    found = {path.name: digest(path.read_bytes()) for path in tmp_path.iterdir()}
    found |= {path.name: digest(sp.decode(path.read_bytes()).tobytes()) for path in sample.glob("*.blob")}
    assert found == json.loads((sample / "digests.json").read_text())
    assert sp.open(sample / "dataset").lossy


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_arrays_and_their_tree_load(writer, device):
    sample = FROZEN / f"v1-arrays-{writer}"
    assert described(sp.open(sample / "dataset", device=device).load()) == described(sample_tree())
    assert described(sp.open(sample / "lone", device=device).load()) == described(COUNTS)


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
@pytest.mark.parametrize("level", [3, 9])
def test_long_frames_open(writer, level, tmp_path, device):
    sample = FROZEN / f"v1-long-frames-{writer}" / f"level-{level}"
    sp.decompress(sample, tmp_path, device=device)
    assert (tmp_path / "book").read_bytes() == freeze.long_content()
    assert sp.open(sample).read("book", 3_000_000, 99) == freeze.long_content()[3_000_000:][:99]


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_ties_and_packed_fp4_load(writer, device):
    loaded = sp.open(FROZEN / f"v2-weights-{writer}" / "dataset", device=device).load()
    assert described(loaded) == described(sample_weights())
    assert loaded["embedding"] is loaded["head"] is not loaded["twin"]


@pytest.mark.parametrize("sample", ["v1-values-cpu", "v2-values-gpu"])
def test_every_kind_of_dict_and_key_loads(sample, device):
    dataset = sp.open(FROZEN / sample / "dataset", device=device)
    assert described(dataset.load()) == described(sample_values())
    assert described(dataset.load("keys/(1, ('a', None))")) == described(np.arange(3))


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["sparse24", "strands"])
def test_sparse_matrices_and_strands_decode_to_the_same_bits(kind, writer, device):
    sample = FROZEN / f"v1-{kind}-{writer}"
    found = {name: digest(array.tobytes()) for name, array in sp.open(sample / "dataset", device=device).load().items()}
    assert found == json.loads((sample / "digests.json").read_text())


def structures_in(dest):
    """Yields what the dataset has of all that version 2 has added. Shifted pieces give it extents but no hole."""
    reader = Reader(dest)
    root, snapshots = reader.root, reader.snapshots()
    yield from (key for key in ("snapshot_pages", "piece_pages", "garbage_pages") if root[key])
    yield from ["erased range"] * any(shard["erased"] for shard in reader.shards())
    for reference, page in (item for snapshot in snapshots for item in reader.walk(snapshot["entry_pages"])):
        yield "inner page" if reference.get("depth") else "leaf of version 1" if "offset" in page else "leaf"
        yield from (f"column {key}" for key in page)
        yield from ("hole" if -1 in extents else "shifted pieces" for extents in page.get("extents", {}).values())


def check_snapshots(sample, out, device):
    dest, expected = sample / "dataset", json.loads((sample / "snapshots.json").read_text())
    assert sp.verify(dest, device=device).strays == []
    assert [snapshot["name"] for snapshot in sp.open(dest).snapshots()] == list(expected)
    by_the_specification = Reader(dest).contents()
    for name, tree in expected.items():
        sp.decompress(dest, out / name, at=name, device=device)
        assert describe_tree(out / name) == tree
        dataset = sp.open(dest, at=name)
        assert {own: dataset.read(own) for own in dataset.names} == by_the_specification[name]
        assert {own: digest(data) for own, data in by_the_specification[name].items()} == {
            own: facts["content"] for own, facts in tree.items() if facts["mode"].startswith("-")
        }
        assert dataset.attrs == (freeze.ATTRS if name == "initial" else {"night": name})
    assert sp.diff(dest, "monday", "tuesday", device=device).changed == ["work/book"]


@pytest.fixture
def xattrs(tmp_path):
    try:
        os.setxattr(tmp_path, "user.probe", b"")
    except OSError:
        pytest.skip("the temporary folder takes no extended attributes")


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_todays_format_has_a_sample_of_each_of_its_structures(writer):
    """`python -m tests.frozen.freeze FOLDER --snapshots` writes one."""
    roots = list(FROZEN.glob(f"v{FORMAT_VERSION}-*-{writer}*/*/manifest.json"))
    assert (STRUCTURES | {"leaf of version 1"}) - {
        kind for root in roots for kind in structures_in(root.parent)
    } == set()


@pytest.mark.parametrize("sample", WITH_SNAPSHOTS.values(), ids=WITH_SNAPSHOTS)
def test_every_snapshot_opens(sample, tmp_path, device, xattrs):
    check_snapshots(sample, tmp_path, device)


@pytest.mark.parametrize("is_grown", [False, True])
def test_a_sample_of_snapshots_can_be_frozen(tmp_path, monkeypatch, is_grown, xattrs):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (sample := tmp_path / "sample").mkdir()
    freeze_snapshots(sample, "cpu", is_grown)
    assert set(structures_in(sample / "dataset")) >= STRUCTURES | set(["leaf of version 1"] * is_grown)
    assert sum(map(len, files.contents_of(sample).values())) < 400_000
    check_snapshots(sample, tmp_path, "cpu")


@pytest.mark.parametrize("frozen", DATASETS, ids=lambda path: "/".join(path.parts[-2:]))
@pytest.mark.long
def test_it_takes_an_append_and_a_snapshot_and_can_then_be_pruned(frozen, tmp_path, monkeypatch):
    def contents(at=None):
        dataset = sp.open("ds", at=at)
        arrays = {
            name: dataset.load(name, library="numpy").tobytes() for name in dataset.names if dataset.entry(name).array
        }
        return {name: arrays[name] if name in arrays else dataset.read(name) for name in dataset.names}

    monkeypatch.chdir(files.write(tmp_path, {"more": b"more" * 99, "last": b"last" * 99}))
    shutil.copytree(frozen, "ds")
    first, old, options = sp.open("ds").snapshot, contents(), {"device": "cpu"}
    shards = {path: path.stat().st_ctime_ns for path in Path("ds/shards").iterdir()}
    sp.compress("more", "ds", append=True, codec="zstd", **options)
    sp.compress("last", "ds", snapshot="new", codec="zstd", **options)
    assert {path: path.stat().st_ctime_ns for path in shards} == shards and sp.verify("ds", **options).strays == []
    assert (contents(first), contents()) == (old | {"more": b"more" * 99}, {"last": b"last" * 99})

    gone = min((name for name in old if old[name]), key=lambda name: len(old[name]))
    assert sp.remove("ds", [gone, "more"], **options).removed == sorted([gone, "more"])
    del old[gone]
    assert contents(first) == old and sp.verify("ds", **options).strays == []
    sp.forget("ds", keep_last=1, across_sources=True, **options)
    assert contents() == {"last": b"last" * 99} and sp.verify("ds", **options).strays == []
    assert len(files.shards_of("ds")) == 1


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_the_specification_is_enough_to_read_an_old_dataset(sample):
    if {recipe["container"] for recipe in Reader(sample / "dataset").root["recipes"]} <= STOCK_DECODERS.keys():
        assert Reader(sample / "dataset").contents() == {"initial": files.read_all(sample / "dataset")}


@pytest.mark.parametrize("codec", [name for name, kind in CODECS.items() if not issubclass(kind, NumericCodec)])
def test_the_specification_is_enough_to_read_a_new_dataset(tmp_path, monkeypatch, device, codec):
    def sources():
        return {name: (tmp_path / name).read_bytes() for name in sp.open(dest).names if name != "data/deep.txt"}

    shrink_pages(monkeypatch, leaf_rows=8, in_root=2, in_page=4)
    source, dest = files.awkward_tree(tmp_path / "data"), tmp_path / "ds"
    sp.compress(source, dest, codec=codec, shard_size="128KiB", device=device)
    expected = {"initial": sources()}
    assert Reader(dest).contents() == {"initial": sources() | {"data/deep.txt": b"beside a folder"}}
    for name, start in (("plain", b""), ("shifted", b"an insertion")):
        files.write(source, {"deep/er/mixed": start + book()})
        sp.compress(source, dest, snapshot=name, device="cpu")
        expected[name] = sources()
    sp.remove(dest, "data/deep.txt", device="cpu")
    assert Reader(dest).contents() == expected
    assert {"column extents", "erased range", "inner page"} <= set(structures_in(dest))


def test_the_specification_is_enough_to_cut_the_same_pieces(tmp_path, device):
    contents = {
        "book": book(),
        "flat": b"f" * (5 << 19),
        "noise": random.Random(0).randbytes(1 << 20),
        "short": b"short",
    }
    sp.compress(files.write(tmp_path / "data", contents), tmp_path / "ds", snapshot="a", codec="lz4", device=device)
    reader = Reader(tmp_path / "ds")
    read, pieces = reader.stream(), [piece for data in contents.values() for piece in cut(data)]
    assert [(own, read(size, offset)) for own, size, offset in reader.pieces()] == [
        (blake3(piece).digest(), piece) for piece in pieces
    ]
