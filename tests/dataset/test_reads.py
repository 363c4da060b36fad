import io
import pickle
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.lanes import counting_decoded_chunks

DATA = samples.mixed(50_000)
BEFORE = 300  # bytes of the stream before DATA


@pytest.fixture
def dataset(tmp_path):
    source = files.write(tmp_path / "d", {"a": bytes(BEFORE), "data": DATA, "z": b"after\n" * 500})
    (source / "link").symlink_to("data")
    return sp.compress(source, tmp_path / "ds", chunk_size=1000, shard_size=8000)


def test_ranges_equal_slices(dataset, device):
    dataset = sp.open(dataset.location, device=device)
    ranges = [*np.random.default_rng(0).integers(0, [52_000, 12_000], (30, 2)).tolist(), (700, 1000), (0, 0)]
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda part: dataset.read("d/data", *part), ranges))
    assert parts == [DATA[offset : offset + length] for offset, length in ranges]


@pytest.mark.parametrize(("offset", "length", "chunks"), [(700, 1000, 1), (699, 2, 2), (7699, 1002, 3), (50_000, 9, 0)])
def test_a_read_decodes_only_the_chunks_that_it_touches(dataset, monkeypatch, offset, length, chunks):
    counts = counting_decoded_chunks(monkeypatch)
    dataset.read("d/data", offset, length)
    assert sum(counts) == chunks
    with dataset.open("d/data") as file:
        file.seek(offset)
        assert b"".join(file.read(1) for _ in range(length)) == DATA[offset : offset + length]
    assert sum(counts) == 2 * chunks


def test_an_open_entry_behaves_like_a_file(dataset):
    rng, ours, model = np.random.default_rng(1), dataset.open("d/data"), io.BytesIO(DATA)
    for _ in range(400):
        size = int(rng.integers(3000))
        calls = [
            ("read", size),
            ("readline",),
            ("readline", size),
            ("seek", size * 17),
            ("seek", -size, 2),
            ("seek", 9, 1),
        ]
        name, *arguments = calls[rng.integers(len(calls))]
        assert (getattr(ours, name)(*arguments), ours.tell()) == (getattr(model, name)(*arguments), model.tell())
    ours.seek(5)
    assert ours.readinto(buffer := bytearray(2000)) == 2000 and buffer == DATA[5:2005]
    with pytest.raises(OSError, match="before the start"):
        ours.seek(-1)
    ours.close()
    with pytest.raises(ValueError, match="closed"):
        ours.read()


def test_other_libraries_take_it(dataset, tmp_path):
    assert list(io.TextIOWrapper(dataset.open("d/z"))) == ["after\n"] * 500
    np.save(tmp_path / "x.npy", np.arange(50_000))
    with tarfile.open(tmp_path / "x.tar", "w") as archive:
        archive.add(tmp_path / "d/data", "inner")
    both = sp.compress(tmp_path / "x.*", tmp_path / "both")
    assert np.array_equal(np.load(both.open("x.npy")), np.arange(50_000))
    with tarfile.open(fileobj=both.open("x.tar")) as archive:
        assert archive.extractfile("inner").read() == DATA


def test_a_dataset_can_go_to_another_process(dataset):
    dataset.read("d/a")
    assert pickle.loads(pickle.dumps(dataset)).read("d/data") == DATA


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (["data"], sp.EntryNotFoundError, "has no entry 'data'"),
        (["d"], sp.UsageError, "is a folder"),
        (["d/a", -1], sp.UsageError, "offset must be"),
        (["d/a", 0, 1.5], sp.UsageError, "length must be"),
    ],
)
def test_misuse(dataset, arguments, error, message):
    with pytest.raises(error, match=message):
        dataset.read(*arguments)
