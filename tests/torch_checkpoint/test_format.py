"""Stored checkpoints: the frozen sample opens, and forged ones raise only our errors."""

import copy
import itertools
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.formats.dataset.storage import storage_at
from shardpress.formats.dataset.tree.nodes import TREE_NAME, check_tree
from shardpress.integrations.torch_checkpoint import Reader, load
from shardpress.integrations.torch_checkpoint.checkpoint import Checkpoint
from shardpress.integrations.torch_checkpoint.contents import Contents
from shardpress.integrations.torch_checkpoint.tiling import tile
from shardpress.integrations.torch_checkpoint.values import FORMS
from tests.frozen.freeze_torch_checkpoint import sample_state
from tests.support.forgery import Forgery
from tests.torch_checkpoint.states import described, load_into

SAMPLE = Path(__file__).parents[1] / "frozen" / "v2-torch-checkpoint-cpu" / "dataset"
ODD_VALUES = [None, True, 0, 1, -1, 2, 7, 10**30, 0.5, "", "0,0", "9" * 5000, "value", "tensor", "shards", "!none such"]
ODD_VALUES += [form.tag for form in FORMS.values()]


@pytest.mark.parametrize("writer", ["cpu", "gpu"])
def test_the_frozen_sample_loads(writer):
    sample = SAMPLE.parents[1] / f"v2-torch-checkpoint-{writer}" / "dataset"
    assert described(load(sample)) == described(sample_state())
    blank = {"model": {name: tensor * 0 for name, tensor in sample_state()["model"].items()}}
    assert described(load_into(blank, sample)["model"]) == described(sample_state()["model"])
    chunks = Reader(SAMPLE).read_metadata().state_dict_metadata["model.columns"].chunks
    assert [(*chunk.offsets, *chunk.sizes) for chunk in chunks] == [(0, 0, 5, 4), (0, 4, 5, 3)]


def test_the_frozen_sample_has_every_form_of_value():
    tree = repr(sp.open(SAMPLE).entry(TREE_NAME).tree)
    assert [form.tag for form in FORMS.values() if repr(form.tag) not in tree] == []


def places_in(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(child)


def mutate(tree, rng):
    """Most changes put a value in the place of another of its type, so that the tree itself stays valid."""
    places = list(places_in(tree))
    parent, key = rng.choice(places)
    alike = [own[at] for own, at in places if type(own[at]) is type(parent[key])]
    match rng.randrange(5):
        case 0 if isinstance(parent, list):
            del parent[key]
        case 1 if isinstance(parent, list):
            parent.insert(key, copy.deepcopy(parent[key]))
        case 2:
            parent[key] = rng.choice(ODD_VALUES)
        case _:
            parent[key] = copy.deepcopy(rng.choice(alike))


@pytest.mark.parametrize("seed", range(2))
def test_a_mutated_tree_loads_or_is_refused(seed, monkeypatch):
    rng, outcomes, opened = random.Random(seed), Counter(), Checkpoint(storage_at(SAMPLE), None, "cpu")
    entries = {entry.name: entry for entry in sp.open(SAMPLE).entries()}
    monkeypatch.setattr("shardpress.integrations.torch_checkpoint.whole_state.Checkpoint", lambda *_: opened)
    monkeypatch.setattr("shardpress.integrations.torch_checkpoint.reader.Checkpoint", lambda *_: opened)
    while outcomes.total() < 400:
        tree = copy.deepcopy(entries[TREE_NAME].tree)
        for _ in range(rng.randint(1, 2)):
            mutate(tree, rng)
        try:
            check_tree(tree)
        except sp.ShardpressError:
            continue  # opening the dataset would have refused it
        try:
            opened.contents = Contents.parse(tree, entries)
            Reader(SAMPLE).read_metadata()
            load(SAMPLE)
            outcomes["loaded"] += 1
        except (sp.DamageError, sp.UnsupportedError) as error:
            outcomes[type(error)] += 1
    assert min(outcomes[kind] for kind in ("loaded", sp.DamageError, sp.UnsupportedError)) > 5, outcomes


@pytest.mark.parametrize(
    ("old", "new", "error", "match"),
    [
        (["version", 1], ["version", 2], sp.UnsupportedError, "checkpoints of version 2 are unknown"),
        ("0,4", "0,3", sp.DamageError, "the shards of 'model.columns' leave gaps in its shape, or overlap"),
        ({"tuple": [5, 7]}, {"tuple": [5, 2**62]}, sp.DamageError, "leave gaps"),
        ({"tuple": ["groups", 1]}, {"tuple": ["groups", 10**12]}, sp.DamageError, "its tree lacks 'groups.1'"),
        ("model/whole", "model/gone", sp.DamageError, "names 'model/gone', which is no array"),
        ("bfloat16", "load", sp.UnsupportedError, "has no dtype 'load'"),
        (
            [{"list": [1, 2]}, 5],
            [{"dict": [["!range", {"list": [0, 10**18, 1]}]]}, 5],
            sp.DamageError,
            "malformed deque",
        ),
        ("!range", "!bytes", sp.DamageError, "'values.collections' holds a malformed bytes"),
    ],
)
def test_a_forged_dataset_is_refused(dest, old, new, error, match):
    forgery = Forgery(Path(shutil.copytree(SAMPLE, dest)))
    parent, key = next((own, at) for own, at in places_in(forgery.entries["tree"]) if own[at] == old)
    parent[key] = new
    forgery.store()
    with pytest.raises(error, match=match):
        load(dest)


def test_shards_tile_a_shape_only_if_each_item_is_in_one():
    spans = [(start, size) for start in range(3) for size in (1, 2, 3)]
    boxes = [((top, left), (height, width)) for (top, height), (left, width) in itertools.product(spans, spans[:5])]
    verdicts = Counter()
    for shards in itertools.chain(*(itertools.combinations_with_replacement(boxes, count) for count in range(4))):
        counts, wanted = np.zeros((5, 5), int), np.pad(np.ones((3, 2), int), [(0, 2), (0, 3)])
        for (top, left), (height, width) in shards:
            counts[top : top + height, left : left + width] += 1
        verdicts[verdict := tile((3, 2), shards)] += 1
        assert verdict == np.array_equal(counts, wanted)
    assert verdicts[True] > 9
    with pytest.raises(sp.UnsupportedError, match="more than 8 axes"):
        tile((2,) * 60, [((0,) * 60, (1,) * 60)])
