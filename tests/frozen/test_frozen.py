"""Data written by earlier releases opens, whole."""

import gzip
import hashlib
import json
import struct
import zlib
from pathlib import Path

import cramjam
import numpy as np
import pytest
import zstandard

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
from tests.frozen.freeze_values import sample_values
from tests.support import files
from tests.support.arrays import described

SAMPLES = {path.parent.name: path.parent for path in sorted(Path(__file__).parent.glob("*/expected.json"))}

STOCK_DECODERS = {
    "bgzf": gzip.decompress,
    "snappy-frames": cramjam.snappy.decompress,
    "lz4-frame": cramjam.lz4.decompress,
    "zstd-frames": lambda shard: zstandard.ZstdDecompressor().stream_reader(shard, read_across_frames=True).read(),
}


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
def test_todays_format_has_a_sample_of_every_codec_filter_and_kind_of_entry(writer):
    """`python -m tests.frozen.freeze --help` says how to write what is missing."""
    wanted = {f"codec {name} {codec.format_version}" for name, codec in CODECS.items()}
    wanted |= {f"filter {name} {step.format_version}" for name, step in FILTERS.items()}
    wanted |= {f"single file of {codec}" for codec in FILE_CONTAINERS}
    wanted |= {*KINDS, "empty folder", "lossy shard", "blob", "lossy blob"}
    wanted |= {"array in C order", "array in F order", "array in blocks"}
    wanted |= {"array of ml_dtypes", "array with fields", "lone array"}
    folders = Path(__file__).parent.glob(f"v{FORMAT_VERSION}-*-{writer}")
    assert wanted - {kind for folder in folders for kind in kinds_that_open_on_the_cpu(folder)} == set()


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_it_opens(sample, tmp_path, device):
    assert sp.verify(sample / "dataset", device=device).strays == []
    sp.decompress(sample / "dataset", tmp_path, device=device)
    assert freeze.describe(tmp_path / "data") == json.loads((sample / "expected.json").read_text())
    dataset = sp.open(sample / "dataset")
    assert dataset.attrs == dataset.entry("data/mixed").attrs == freeze.ATTRS
    assert np.array_equal(sp.decode((sample / "array.blob").read_bytes()), freeze.sample_array())


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
@pytest.mark.parametrize("suffix", [container.suffix for container in FILE_CONTAINERS.values()])
def test_a_single_file_opens(writer, suffix, tmp_path, device):
    sp.decompress(Path(__file__).parent / f"v1-files-{writer}" / f"sample{suffix}", tmp_path, device=device)
    assert (tmp_path / "sample").read_bytes() == freeze.sample_content()


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_numbers_decode_to_the_same_bits(writer, tmp_path, device):
    sample = Path(__file__).parent / f"v1-numbers-{writer}"
    sp.decompress(sample / "dataset", tmp_path, device=device)
    found = {path.name: digest(path.read_bytes()) for path in tmp_path.iterdir()}
    found |= {path.name: digest(sp.decode(path.read_bytes()).tobytes()) for path in sample.glob("*.blob")}
    assert found == json.loads((sample / "digests.json").read_text())
    assert sp.open(sample / "dataset").lossy


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_arrays_and_their_tree_load(writer, device):
    sample = Path(__file__).parent / f"v1-arrays-{writer}"
    assert described(sp.open(sample / "dataset", device=device).load()) == described(sample_tree())
    assert described(sp.open(sample / "lone", device=device).load()) == described(COUNTS)


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
@pytest.mark.parametrize("level", [3, 9])
def test_long_frames_open(writer, level, tmp_path, device):
    sample = Path(__file__).parent / f"v1-long-frames-{writer}" / f"level-{level}"
    sp.decompress(sample, tmp_path, device=device)
    assert (tmp_path / "book").read_bytes() == freeze.long_content()
    assert sp.open(sample).read("book", 3_000_000, 99) == freeze.long_content()[3_000_000:][:99]


def test_every_kind_of_dict_and_key_loads(device):
    dataset = sp.open(Path(__file__).parent / "v1-values-cpu" / "dataset", device=device)
    assert described(dataset.load()) == described(sample_values())
    assert described(dataset.load("keys/(1, ('a', None))")) == described(np.arange(3))


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["sparse24", "strands"])
def test_sparse_matrices_and_strands_decode_to_the_same_bits(kind, writer, device):
    sample = Path(__file__).parent / f"v1-{kind}-{writer}"
    found = {name: digest(array.tobytes()) for name, array in sp.open(sample / "dataset", device=device).load().items()}
    assert found == json.loads((sample / "digests.json").read_text())


def read_by_the_specification(dest):
    """Follows docs/format.md, and uses no code of ours."""

    def checked(name, sha256):
        data = (dest / name).read_bytes()
        assert hashlib.sha256(data).hexdigest() == sha256
        return data

    text = (dest / "manifest.json").read_bytes()
    root, stream, contents = json.loads(text), b"", {}
    assert hashlib.sha256(text[77:]).hexdigest() == root["sha256"]
    for page in (json.loads(checked(page["file"], page["sha256"])) for page in root["shard_pages"]):
        for file, index in zip(page["file"], map(checked, page["index_file"], page["index_sha256"]), strict=True):
            magic, header_nbytes, count = struct.unpack_from("<8sII", index)
            assert (magic, index[-32:]) == (b"SHRDPIDX", hashlib.sha256(index[:-32]).digest())
            header, shard = json.loads(index[16 : 16 + header_nbytes]), (dest / file).read_bytes()
            table = np.frombuffer(index[16 + header_nbytes : -32], "<u4").reshape(4, count)
            decoded = bytes(STOCK_DECODERS[header["recipe"]["container"]](shard))
            at = len(bytes.fromhex(header["head"]))
            stream += decoded
            for size, stored_size, checksum, stored_checksum in table.T.tolist():
                assert (zlib.crc32(decoded[:size]), zlib.crc32(shard[at:][:stored_size])) == (checksum, stored_checksum)
                decoded, at = decoded[size:], at + stored_size
            assert (decoded, shard[at:]) == (b"", bytes.fromhex(header["tail"]))
    for page in (json.loads(checked(page["file"], page["sha256"])) for page in root["entry_pages"]):
        rows = zip(page["name"], page["kind"], page["offset"], page["size"], strict=True)
        contents |= {name: stream[offset : offset + size] for name, kind, offset, size in rows if kind == "file"}
    return contents


@pytest.mark.parametrize("codec", [name for name, kind in CODECS.items() if not issubclass(kind, NumericCodec)])
def test_the_specification_is_enough_to_read_a_new_dataset(tmp_path, device, codec):
    source = files.awkward_tree(tmp_path / "data")
    dataset = sp.compress(source, tmp_path / "ds", codec=codec, shard_size="128KiB", device=device)
    assert read_by_the_specification(tmp_path / "ds") == {
        name: (tmp_path / name).read_bytes() for name in dataset.names
    }
