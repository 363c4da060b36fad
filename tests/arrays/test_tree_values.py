"""The types of dicts and keys that a tree keeps."""

import enum
import json
import math
import random
import types
from collections import ChainMap, Counter, OrderedDict, defaultdict, namedtuple
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.tree import loading, nodes, saving
from shardpress.formats.dataset.tree.nodes import MAX_DEPTH, TREE_NAME
from tests.support.arrays import described
from tests.support.forgery import ODD_VALUES, Forgery

A, B = np.arange(6).reshape(2, 3), np.ones(4, "f2")
KEYS = [1.5, -0.0, math.inf, -math.inf, math.nan, True, None, (), (1, ("a/../b", None, math.nan)), "True", "None", 2]
Pair = namedtuple("Pair", "left right")


def with_metadata(members, metadata, dict_type=OrderedDict):
    state = dict_type(members)
    state._metadata = metadata
    return state


def state_dict(**versions):
    metadata = OrderedDict({"": {"version": 1}} | {name: {"version": number} for name, number in versions.items()})
    return with_metadata({f"{name}.weight": A + number for name, number in versions.items()}, metadata)


def reordered():
    members = OrderedDict(a=A, b=B)
    members.move_to_end("a")
    return members


def keyed(make):
    """New NaNs each time, as another process would have."""
    keys = [*KEYS, float("nan"), (float("nan"),)]
    return {key: make(place) for place, key in enumerate(keys)}


KEPT = {
    "ordered": reordered(),
    "empty ordered": OrderedDict(),
    "state_dict": state_dict(norm=2, head=3),
    "only metadata": state_dict(),
    "metadata is None": with_metadata({"a": A}, None),
    "metadata beside its name": with_metadata({"_metadata": {"a": A}}, {"a": B, "b": np.int8(1)}),
    "counter": Counter({30: 1, 80: 2, 0.5: 0, "x": -1.5}),
    "keys": keyed(lambda place: A + place),
    "ordered keys": OrderedDict(keyed(lambda place: {place / 2: [B]})),
    "one in four spellings": [{1: A}, {1.0: A}, {True: A}, {"1": A, 1: B, "1.0": A}, {False: A}],
}


@pytest.mark.parametrize("value", KEPT.values(), ids=KEPT)
def test_it_comes_back_whole_by_name_and_in_the_restored_file(value):
    sp.compress({"part": value, "step": 1}, "ds", device="cpu")
    assert described(sp.open("ds").load("part")) == described(sp.open("ds").load()["part"]) == described(value)
    sp.decompress("ds", "out", device="cpu")
    restored = json.loads(Path("out", TREE_NAME).read_text(), parse_constant=pytest.fail)
    assert described(nodes.rebuild(restored, lambda name: np.load(f"out/{name}.npy"))["part"]) == described(value)


class Size(enum.IntEnum):
    LARGE = 3


class Mode(str, enum.Enum):  # noqa: UP042  (its str() is "Mode.FAST")
    FAST = "fast"


class Percent(float):
    def __float__(self):
        return self / 100


class Settings(dict):
    pass


class Distinct(str):
    __hash__ = object.__hash__


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (defaultdict(list, a=[1]), {"a": [1]}),
        (types.MappingProxyType({0.5: 1}), {0.5: 1}),
        (with_metadata({"a": 1}, object(), ChainMap), {"a": 1}),
        (with_metadata({"a": 1}, {"": 2}, Settings), with_metadata({"a": 1}, {"": 2})),
        (type("Output", (OrderedDict,), {})(a=1), OrderedDict(a=1)),
        (type("Steps", (list,), {})([1]), [1]),
        ({Pair(1, 2): Pair(3, 4)}, {(1, 2): (3, 4)}),
        ({Size.LARGE: Size.LARGE, Mode.FAST: Mode.FAST}, {3: 3, "fast": "fast"}),
        ({Percent(50): Percent(50)}, {50.0: 50.0}),
        ({np.int8(2): 1, np.float32(0.1): 2, np.True_: 3}, {2: 1, 0.10000000149011612: 2, True: 3}),
        ({(np.str_("a"), np.float64("inf")): 1}, {("a", math.inf): 1}),
    ],
    ids=range(11),
)
def test_a_subclass_comes_back_as_an_equal_value_of_its_base(value, expected):
    assert described(sp.compress({"part": value}, "ds", device="cpu").load("part")) == described(expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({enum.Enum("Colour", "RED").RED: 1}, "of 'part' is a Colour"),
        ({np.timedelta64(1, "ns"): 1}, "of 'part' is a timedelta64"),
        ({np.longdouble(1) / 3: 1}, "of 'part' is a longdouble"),
        ({Distinct("a"): 1, Distinct("a"): 2}, "'part' has two keys that would both come back as 'a'"),
        ({10**5000: 1}, "in 'part': it has more than 4300 digits"),
        ({"\ud83d\ude00": 1}, "in 'part': .* surrogates"),
        (["\ud83d\ude00"], "in 'part/0': .* surrogates"),
        (with_metadata({}, {"a": {1}}), "'part/_metadata/a' is a set"),
    ],
    ids=range(8),
)
def test_what_would_change_is_refused(value, cause):
    with pytest.raises(sp.UsageError, match=cause):
        sp.compress({"part": value}, "ds", device="cpu")
    assert not Path("ds").exists()


def test_plain_dicts_keep_their_nodes_and_metadata_moves_no_name():
    assert saving.flatten({"a": A, 1: 0.5})[0] == {"dict": [["a", {"array": "a"}], [1, 0.5]]}
    members = {"": A, 0: A, "0": A, "_metadata": A}
    assert list(saving.flatten(with_metadata(members, {"": 1}))[1]) == ["~0", "0", "0~2", "_metadata"]


def test_parts_are_named_by_their_keys():
    dataset = sp.compress({0.5: A, None: {(1, "a"): B}, True: [7], "True": state_dict()}, "ds", device="cpu")
    assert dataset.names == ["0.5", "None/(1, 'a')"] and dataset.load("True") == [7]
    assert dataset.load("True~3/_metadata") == {"": {"version": 1}}


def test_out_needs_the_keys_but_not_the_metadata():
    saved = with_metadata(keyed(lambda place: A + place), {"scale": B})
    dataset, out = sp.compress({"model": saved}, "ds", device="cpu"), keyed(lambda place: A * 0)
    loaded = dataset.load("model", out=out)
    assert described(loaded) == described(saved) and [*map(id, loaded.values())] == [*map(id, out.values())]
    del out[math.nan]
    with pytest.raises(sp.UsageError, match="differs in nan"):
        dataset.load("model", out=out)


def test_dask_arrays_may_lie_under_any_key():
    lazy = da.from_array(A, 2)
    dataset = sp.compress(with_metadata({(0, 1.5): lazy, None: lazy + 1}, {"": 1}), "ds", device="cpu")
    assert described(dataset.load()) == described(with_metadata({(0, 1.5): A, None: A + 1}, {"": 1}))


@pytest.mark.parametrize(("value", "warns"), [(OrderedDict(a=A, b="x"), False), ({0.5: "log.txt"}, True)])
def test_strings_get_the_warning_that_they_get_in_a_plain_dict(value, warns):
    assert bool(sp.compress(value, "ds", device="cpu").report.warnings) == warns


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (state_dict(a=2), state_dict(b=3), state_dict(a=2, b=3)),
        ({"a": A}, with_metadata({"b": B}, {"": 1}), with_metadata({"a": A, "b": B}, {"": 1})),
        (with_metadata({}, {"": 1}), {"_metadata": A}, with_metadata({"_metadata": A}, {"": 1})),
        (with_metadata({}, {"a": 1}), with_metadata({}, {"": 2}), with_metadata({}, {"a": 1, "": 2})),
        ({1: 1}, Counter([2]), Counter([1, 2])),
        (Counter([1]), {2: 1}, Counter([1, 2])),
        ({"a": A}, {None: B}, {"a": A, None: B}),
        ({(1, 0.5): {"a": A}}, {(1, 0.5): {"b": B}}, {(1, 0.5): {"a": A, "b": B}}),
    ],
    ids=range(8),
)
def test_an_append_joins_dicts_of_any_type(old, new, expected):
    sp.compress({"part": old}, "ds", device="cpu")
    assert described(sp.compress({"part": new}, "ds", append=True, device="cpu").load("part")) == described(expected)


def test_an_append_refuses_what_would_change_a_value():
    saved = {1: {"a": A}, 0.0: 5, math.nan: 6, "model": state_dict(a=2)}
    sp.compress(saved, "ds", device="cpu")
    clashes = [{key: {"b": B}} for key in (1.0, True, "1", -0.0, False, "0.0", math.nan)]
    for clash in [*clashes, {"model": with_metadata({"b": B}, {"a": {"version": 3}})}]:
        with pytest.raises(sp.StorageError, match="already has"):
            sp.compress(clash, "ds", append=True, device="cpu")
    assert described(sp.open("ds").load()) == described(saved)


def test_appends_cannot_grow_a_tree_past_its_limit(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_TREE_NBYTES", 1000)
    sp.compress({"a": "x" * 600}, "ds", device="cpu")
    with pytest.raises(sp.UsageError, match="make arrays of them"):
        sp.compress({"b": "x" * 600}, "ds", append=True, device="cpu")
    assert list(sp.open("ds").load()) == ["a"]


def nested(wrap, levels, value=1):
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda depth: nested(lambda inner: OrderedDict({None: inner}), depth, A),
        lambda depth: nested(lambda inner: with_metadata({}, inner), depth),
        lambda depth: {nested(lambda inner: (inner,), depth - 1, math.nan): A},
        lambda depth: nested(lambda inner: {0: inner}, depth - 2, {((),): 1}),
    ],
    ids=["values", "metadata", "keys", "both"],
)
def test_the_deepest_tree_loads_and_a_deeper_one_is_refused(make):
    sp.compress(make(MAX_DEPTH), "ds", device="cpu")
    sp.compress({"more": B}, "ds", append=True, device="cpu")
    loaded = sp.open("ds").load()
    del loaded["more"]
    assert described(loaded) == described(make(MAX_DEPTH)) and sp.decompress("ds", "out", device="cpu").entries
    with pytest.raises(sp.UsageError, match="more than 64 deep"):
        sp.compress(make(MAX_DEPTH + 1), "deeper", device="cpu")


def random_value(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice([A, B, np.float32(2), *KEYS])
    keys = rng.choices([*KEYS, 1, 1.0, "1", "", "a", "a/b", "_metadata", "nan~1", TREE_NAME], k=rng.randrange(5))
    members = {key: random_value(rng, depth - 1) for key in keys}
    if rng.random() < 0.2:
        return with_metadata(members, random_value(rng, depth - 1))
    return rng.choice([dict, OrderedDict, Counter, lambda members: list(members.values())])(members)


def test_random_trees_pass_the_check_and_each_array_has_its_own_name():
    rng = random.Random(0)
    for _ in range(300):
        value = [random_value(rng, 4)]
        node, arrays = saving.flatten(value)
        nodes.check_tree(stored := json.loads(json.dumps(node, allow_nan=False)))
        assert described(nodes.rebuild(stored, lambda name: np.asarray(arrays[name]))) == described(value)  # noqa: B023
        assert [name for name, _, _ in loading.leaves_of(stored)] == list(arrays)
        assert all([*loading.find(stored, name).values()] == [name] for name in arrays)


METADATA = {"attribute": "_metadata"}
FORGED = [
    *({"counter": content} for content in (*ODD_VALUES[:9], [[]], [[1]], [[1, 2, 3]], ["ab"], {"a": 1})),
    *({"mapping": [[key, 1]]} for key in ([], {}, {"list": []}, {"dict": []}, {"array": "a"}, {"float": "1"})),
    *({"mapping": [[{"tuple": items}, 1]]} for items in (1, [[]], [{"list": []}], [METADATA])),
    {"mapping": [[nested(lambda inner: {"tuple": [inner]}, MAX_DEPTH), 1]]},
    {"mapping": [[1, "a"], [True, "b"]]},
    {"mapping": [[METADATA, 1]]},
    {"dict": [[METADATA, 1]]},
    {"dict": [[1.5, 1]]},
    {"ordered_dict": [[METADATA, 1], [METADATA, 2]]},
    {"ordered_dict": [["a", METADATA]]},
    {"list": [math.nan]},
    {"list": [{"array": "missing"}]},
    {"list": [{"array": TREE_NAME}]},
]


def test_a_forged_tree_is_damage():
    sp.compress({"a": A}, "ds", device="cpu")
    forgery = Forgery(Path("ds"))
    for node in FORGED:
        forgery.entries["tree"][TREE_NAME] = node
        forgery.store()
        with pytest.raises(sp.DamageError, match="tree"):
            sp.open("ds").load()
