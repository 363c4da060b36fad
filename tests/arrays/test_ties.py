"""Arrays that are one in memory, and entries that share bytes without being so."""

import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.shard_reader import ShardReader
from tests.support.arrays import GRID, SMALL, bits_of, described, fetched, field, moved_to, noise
from tests.support.forgery import Forgery

WHERE = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
TIED = {"embedding": GRID, "head": {"weight": GRID[...]}, "twin": GRID.copy()}


def stream_nbytes(dataset):
    return sum(total["size"] for total in dataset.info()["recipe_totals"])


@pytest.fixture
def decoded(monkeypatch):
    """The sizes of what is decoded."""
    sizes, read = [], ShardReader.read

    def counting(*arguments, **options):
        for start, data in read(*arguments, **options):
            sizes.append(data.size)
            yield start, data

    monkeypatch.setattr(ShardReader, "read", counting)
    return sizes


def test_they_are_stored_once_and_come_back_tied():
    dataset = sp.compress(TIED, "ds", **SMALL)
    assert dataset.names == ["embedding", "head/weight", "twin"]
    assert (stream_nbytes(dataset), dataset.report.size) == (2 * GRID.nbytes, 3 * GRID.nbytes)
    loaded = dataset.load()
    assert described(loaded) == described(TIED) and sp.verify("ds").ok
    assert loaded["embedding"] is loaded["head"]["weight"] and not np.shares_memory(loaded["embedding"], loaded["twin"])
    assert bits_of(dataset.load("head/weight")) == bits_of(GRID)
    assert bits_of(dataset["head/weight"][3, ::2]) == bits_of(GRID[3, ::2])


def test_a_link_tells_nothing_of_the_names_and_is_no_change():
    links = [sp.compress(TIED, "ds", snapshot=name, **SMALL).entry("head/weight").link for name in "ab"]
    assert all(links) and links[0] != links[1]
    assert not sp.diff("ds", "a", "b").changed


def test_views_that_only_overlap_are_not_tied():
    square, number = noise((20, 20), "<i4"), np.float32(2)
    views = [square, square.T, square[:10], square.ravel(), square.view("<u4"), square[:0], square[:0], number, number]
    dataset = sp.compress(views, "ds")
    assert described(dataset.load()) == described([view.copy("K") for view in views])
    assert not any(entry.link for entry in dataset.entries())


def test_every_out_is_filled_from_one_decoding(place, decoded):
    source = moved_to(place, GRID)
    dataset = sp.compress({"a": source, "b": source}, "ds", chunk_size=1024)
    assert stream_nbytes(dataset) == GRID.nbytes
    out = {"a": moved_to(place, np.zeros_like(GRID)), "b": moved_to(place, np.zeros_like(GRID, order="F"))}
    dataset.load(out=out)
    assert [bits_of(fetched(view)) for view in out.values()] == [bits_of(GRID)] * 2
    assert sum(decoded) == GRID.nbytes


def test_a_tied_out_gets_the_last_of_its_arrays():
    out = np.zeros_like(GRID)
    sp.compress({"z": GRID[::-1], "a": GRID}, "ds", **SMALL).load(out={"a": out, "z": out[...]})
    assert bits_of(out) == bits_of(GRID)


def test_a_bound_holds_for_both_names():
    array = field()
    loaded = sp.compress({"a": array, "b": array}, "ds", error_bound=0.1).load()
    assert loaded["a"] is loaded["b"] and 0 < np.abs(loaded["a"] - array).max() <= 0.1


def test_an_append_has_ties_of_its_own():
    sp.compress({"a": GRID, "b": GRID}, "ds")
    loaded = sp.compress({"c": GRID, "d": GRID}, "ds", append=True).load()
    assert loaded["a"] is loaded["b"] and loaded["c"] is loaded["d"] and loaded["a"] is not loaded["c"]


def test_the_other_names_outlive_a_removed_one():
    sp.compress(dict.fromkeys("abc", GRID), "ds", **SMALL)
    assert sp.remove("ds", ["a"]).shared == ["b", "c"]
    other = GRID[::-1].copy()
    loaded = sp.compress({"a": other, "d": other}, "ds", append=True).load()
    assert described(loaded) == described({"b": GRID, "c": GRID, "a": other, "d": other})
    assert loaded["b"] is loaded["c"] and loaded["a"] is loaded["d"]


def test_each_name_is_restored_as_a_file_of_its_own(tmp_path):
    sp.compress(TIED, "ds", **SMALL)
    sp.decompress("ds", "out")
    for name in ("embedding", "head/weight"):
        path = tmp_path / "out" / f"{name}.npy"
        assert bits_of(np.load(path)) == bits_of(GRID) and path.stat().st_nlink == 1


@WHERE
def test_a_model_with_tied_embeddings(where):
    torch = pytest.importorskip("torch")

    def make():
        model = torch.nn.Sequential(torch.nn.Embedding(500, 32), torch.nn.Linear(32, 500, bias=False)).to(where)
        model[1].weight = model[0].weight
        return model

    model, other = make(), make()
    dataset = sp.compress(model.state_dict(), "ds")
    assert stream_nbytes(dataset) == model[0].weight.nbytes
    loaded = dataset.load(device=where)
    assert loaded["0.weight"].data_ptr() == loaded["1.weight"].data_ptr() and loaded["1.weight"].equal(model[0].weight)
    dataset.load(out=other.state_dict())
    assert other[1].weight.equal(model[0].weight)


def test_entries_may_share_any_bytes_without_being_tied(place, decoded, tmp_path):
    data = noise((20000,), "u1")
    sizes = {"all": 20000, "inner": 3000, "same": 20000, "scattered": 12000}
    sp.compress({name: data[:size].copy() for name, size in sizes.items()}, "ds", codec="lz4", **SMALL)
    forgery = Forgery(tmp_path / "ds")
    forgery.entries["gap"] = [0, 7000 - 20000, -10000, 0, 0]
    forgery.entries["extents"] = {"scattered": [5000, 15000, 2000, -1, 2500, 100, 2500, 100]}
    forgery.store()
    scattered = np.concatenate([data[15000:], np.zeros(2000, "u1"), data[100:2600], data[100:2600]])
    wanted = {"all": data, "inner": data[7000:10000], "same": data, "scattered": scattered}

    dataset, out = sp.open("ds"), {name: moved_to(place, np.ones(size, "u1")) for name, size in sizes.items()}
    dataset.load(out=out)
    assert described({name: fetched(view) for name, view in out.items()}) == described(wanted)
    assert data.nbytes <= sum(decoded) < data.nbytes + SMALL["chunk_size"]
    assert not np.shares_memory(*map(dataset.load().get, ["all", "same"]))
    for index in (slice(4000, 10000, 7), slice(None, None, -3000), slice(5500, 6000)):
        assert bits_of(dataset["scattered"][index]) == bits_of(scattered[index])
