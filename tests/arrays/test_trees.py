"""Nested dicts and lists of arrays and scalars."""

import collections
import math
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from tests.support.arrays import described
from tests.support.forgery import ODD_VALUES, Forgery

A, B = np.arange(6).reshape(2, 3), np.ones(4, "f2")


TREES = {
    "state": {
        "z": {0: {"step": np.array(3.0), "m": A}, -1: {}},
        "groups": [{"lr": 1e-3, "betas": (0.9, 0.999), "fused": None, "on": True, "params": [0, 1], "no": []}],
        "best": [math.inf, -math.inf, math.nan, -0.0, 2**70, "größe\udcff", np.float64(1), np.int8(2), np.str_("x")],
    },
    "list": [A, [B, (A,)], 5],
    "only data": {"data": A},
    "no arrays": {"step": 1},
    "empty": {},
    "odd keys": {key: A + place for place, key in enumerate([0, "0", "", "..", "a", "a/b", "/", "\0", "0~1", "é"])},
    "keys that meet": {"a/b": A, "a": {"b": B}, "shardpress-tree.json": A + 1, "array": {"dict": "float"}},
}


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_round_trip(tree):
    sp.compress(tree, "ds", device="cpu")
    assert described(sp.open("ds").load()) == described(tree)
    assert sp.verify("ds").ok and sp.decompress("ds", "out").entries


def test_parts_are_loaded_by_name():
    dataset = sp.compress(TREES["state"] | {"x/y": B}, "ds")
    assert dataset.names == ["best/6", "best/7", "best/8", "x/y", "z/0/m", "z/0/step"]
    for name, part in {"z/0": TREES["state"]["z"][0], "groups/0/betas": (0.9, 0.999), "groups/0/fused": None}.items():
        assert described(dataset.load(name)) == described(part)


def test_out_is_nested_like_the_result():
    dataset = sp.compress({"model": collections.OrderedDict(a=A, b=[B, 1])}, "ds")
    out = {"a": A * 0, "b": [B * 0, None]}
    loaded = dataset.load("model", out=out)
    assert loaded["a"] is out["a"] and loaded["b"][0] is out["b"][0]
    assert described(loaded) == described(collections.OrderedDict(a=A, b=[B, 1]))
    for wrong in ({"a": A * 0}, out | {"c": A * 0}, {"a": A * 0, "b": [B * 0]}, A * 0):
        with pytest.raises(sp.UsageError, match="must have the keys that were stored"):
            dataset.load("model", out=wrong)
    for wrong in (out | {"a": None}, out | {"b": None}):
        with pytest.raises(sp.UsageError, match="must"):
            dataset.load("model", out=wrong)


def test_out_may_hold_an_array_for_a_numpy_scalar():
    dataset, out = sp.compress([np.int64(7), np.int64(8), 9], "ds"), [np.array(0), np.int64(0), 0]
    assert dataset.load(out=out) == [7, 8, 9] and out == [7, 0, 0]


def test_an_append_adds_keys():
    sp.compress(A, "ds")
    sp.compress({"run": {"a": B, "step": 1}}, "ds", append=True)
    dataset = sp.compress({"run": {2: A}}, "ds", append=True)
    expected = described({"data": A, "run": {"a": B, "step": 1, 2: A}})
    for taken in ({"run": {"step": 2}}, {"run": {"2": 1}}, {"run": [A]}, [A], B):
        with pytest.raises(sp.StorageError, match="already has"):
            sp.compress(taken, "ds", append=True)
    assert described(dataset.load()) == described(sp.open("ds").load()) == expected and not sp.verify("ds").strays


def looped():
    tree = [A]
    tree.append(tree)
    return tree


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"a": {"b": {1, 2}}}, "'a/b' is a set"),
        ({"a": b"x"}, "'a' is a bytes"),
        ([A, Path("file")], "'1' is a PosixPath"),
        ({"a": {1j: A}}, "the key 1j of 'a'"),
        ({(1, b"x"): A}, "the key b'x' of the source"),
        ({"a" * 3000: {"b" * 3000: A}}, "keys are too long"),
        ({"n": 10**5000}, "cannot store a value"),
        (looped(), "contains itself"),
    ],
    ids=range(8),
)
def test_other_values_are_refused_by_name(tree, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.submit(tree, "ds")


@pytest.mark.parametrize("source", [{"log": "log.txt"}, ["log.txt", A]])
def test_strings_that_may_be_meant_as_paths_get_a_warning(source):
    assert "stored as strings" in sp.compress(source, "ds").report.warnings[0]


def test_forged_descriptions_raise_our_errors():
    sp.compress({"a": A, "b": [B]}, "ds", device="cpu")
    forgery, refused = Forgery(Path("ds")), 0
    layout, tree = forgery.entries["array"]["a"], forgery.entries["tree"]["shardpress-tree.json"]
    places = [(layout, key) for key in ("dtype", "shape", "order", "blocks", "library", "ml_dtype")]
    places += [(forgery.entries["array"], "a"), (tree, "dict"), (tree["dict"], 0), (tree["dict"][0], 1)]
    places += [(tree["dict"][0][1], "array"), (forgery.entries["gap"], 1), (forgery.entries["kind"], 0)]
    lies = [*ODD_VALUES, "O", "file", "tree", 8, [3, 3], [[1, 1], [4, -1]], [[2], []], {"array": "b"}, {"float": 1}]
    for holder, key in places:
        before = holder.copy()
        for lie in lies:
            holder[key] = lie
            forgery.store()
            try:
                sp.open("ds").load()
            except sp.ShardpressError:
                refused += 1
        holder.clear()
        holder.update(before) if isinstance(holder, dict) else holder.extend(before)
    assert refused > 0.8 * len(places) * len(lies)
