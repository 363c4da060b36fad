import json

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.filters import get_filter
from shardpress.codecs.registry import CODECS, CONTAINERS
from shardpress.engine.recipe import Recipe
from shardpress.formats.dataset import layout

LOSSY = sp.get_codec("bitpack", dtype="float32", phase=2, error_bound=0.5, fill_value=-7)


def stored(recipe):
    return json.loads(json.dumps(recipe.to_dict()))


def test_a_recipe_without_filters_is_stored_as_before():
    codec = {"name": "zstd", "version": 1, "options": {"level": 3}}
    expected = {"filters": [], "codec": codec, "container": "zstd-frames", "chunk_size": 4096}
    assert json.dumps(Recipe.from_options("zstd", "4KiB").to_dict()) == json.dumps(expected)


@pytest.mark.parametrize("filters", ["delta", get_filter("delta"), ["delta"], (get_filter("delta"),)])
def test_filters_come_as_names_or_values(filters):
    assert Recipe.from_options("lz4", None, filters).filters == (get_filter("delta"),)


@pytest.mark.parametrize("codec", ["zstd", "gzip", "ans"])
def test_the_items_go_to_the_filters(codec):
    untyped = Recipe.from_options(codec, None, ["delta", "shuffle"])
    typed = untyped.with_items(np.dtype(">i4"), 3)
    assert untyped.uses_items and (untyped.item_dtype, typed.item_dtype) == (None, ">int32")
    assert typed.filters == (get_filter("delta", ">i4", 3), get_filter("shuffle", ">i4", 3))
    assert typed.codec == sp.get_codec(codec)
    assert typed.with_items(None) == untyped
    assert Recipe.from_dict(stored(typed)) == typed


@pytest.mark.parametrize("name", [name for name in CODECS if name != "sparse24"])  # which has no float64 or phase
def test_without_filters_they_go_to_a_codec_for_numbers(name):
    recipe = Recipe.from_options(name, None)
    typed = recipe.with_items("f8", 5)
    if recipe.container.name == "numeric-chunks":
        assert recipe.uses_items and typed.item_dtype == "float64"
        assert typed.codec == sp.get_codec(name, dtype="float64", phase=5)
    else:
        assert not recipe.uses_items and typed is recipe and typed.item_dtype is None
    assert Recipe.from_dict(stored(typed)) == typed


def test_a_lossy_recipe_keeps_its_bound_and_takes_only_floats():
    recipe = Recipe.from_options(LOSSY, 1024)
    assert Recipe.from_dict(stored(recipe)) == recipe
    with pytest.raises(sp.UsageError, match="not to int32"):
        recipe.with_items("int32")


@pytest.mark.parametrize("codec", ["zstd", "lz4", "gzip", "snappy", "ans"])
def test_a_filtered_shard_has_no_stock_suffix(codec):
    plain, filtered = Recipe.from_options(codec, None), Recipe.from_options(codec, None, "shuffle")
    assert plain.suffix == plain.container.suffix
    assert filtered.suffix not in {container.suffix for container in CONTAINERS.values()}
    assert layout.SHARD.fullmatch(layout.new_shard_name(layout.index_name(layout.batch_name(1), 0), filtered.suffix))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bitpack", None, "delta"], "bitpack is one for numbers"),
        (["cascaded", None, "shuffle"], "cascaded is one for numbers"),
        ([sp.get_codec("ans", dtype="bf16"), None, "shuffle"], "ans for bfloat16 is one for numbers"),
        (["zstd", None, ["delta"] * 5], "at most 4 filters"),
        (["zstd", None, {"delta", "shuffle"}], "in order"),
        (["zstd", None, 3], "unknown filter 3"),
        (["zstd", None, ""], "unknown filter ''"),
        (["zstd", 1002, get_filter("delta", "i4")], "a multiple of 4, the item size of int32, not 1002"),
        ([sp.get_codec("cascaded", dtype="f8"), 1004], "cascaded must be a multiple of 8"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(sp.UsageError, match=message):
        Recipe.from_options(*arguments)


@pytest.mark.parametrize("arguments", [("lz4", 1002, "shuffle"), ("bitpack", 1002)])
def test_items_must_divide_a_chosen_chunk_size(arguments):
    recipe = Recipe.from_options(*arguments)
    assert recipe.with_items("int16").chunk_size == 1002
    with pytest.raises(sp.UsageError, match="a multiple of 4"):
        recipe.with_items("int32")


@pytest.mark.parametrize(
    ("forge", "error", "message"),
    [
        (lambda r: r["filters"][0].update(name="twist"), sp.UnsupportedError, "the filter 'twist'"),
        (lambda r: r["filters"][0].update(version=2), sp.UnsupportedError, "version 2 of the filter 'delta'"),
        (lambda r: r["filters"][0]["options"].update(dtype="int128"), sp.UnsupportedError, "dtype 'int128'"),
        (lambda r: r["filters"][0]["options"].update(dtype=["int32"]), sp.DamageError, "wrong type"),
        (lambda r: r["filters"][0]["options"].update(phase=4), sp.DamageError, "phase"),
        (lambda r: r["filters"][0].pop("options"), sp.DamageError, "'options' is missing"),
        (lambda r: r["filters"].extend(r["filters"] * 4), sp.DamageError, "more than 4 filters"),
        (lambda r: r.update(codec=LOSSY.to_dict(), container="numeric-chunks"), sp.DamageError, "never follows"),
    ],
)
def test_a_forged_filter_is_refused(forge, error, message):
    record = stored(Recipe.from_options("zstd", None, get_filter("delta", "int32")))
    forge(record)
    with pytest.raises(error, match=message):
        Recipe.from_dict(record)


def places_in(value):
    """Each dict or list within it, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.parametrize(
    "arguments",
    [(LOSSY, None), (sp.get_codec("cascaded", dtype="i8"), None), ("ans", None, get_filter("shuffle", "f4", 1))],
)
def test_any_value_in_any_place_is_read_or_refused_as_stored_data(arguments):
    values = [None, True, -1, 0, 9, 10**400, 0.5, float("nan"), float("inf"), "", "i4,", "int8", "\x1b", [], [[]], {}]
    record, refusals = stored(Recipe.from_options(*arguments)), set()
    for holder, key in list(places_in(record)):
        original = holder[key]
        for holder[key] in values:
            try:
                hash(Recipe.from_dict(record))
            except (sp.DamageError, sp.UnsupportedError) as error:
                assert str(error).isprintable()
                refusals.add(type(error))
        holder[key] = original
    assert len(refusals) == 2
