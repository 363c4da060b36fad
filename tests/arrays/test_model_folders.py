"""Models as they are published: indexes, variants, components and hub caches."""

import codecs
import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.integrations import safetensors
from tests.support import files

stock = pytest.importorskip("safetensors.numpy")

INDEX = "model.safetensors.index.json"
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X".ljust(4096, b"\0")


def weights(**values):
    return stock.save({name: np.full(3, value, "f4") for name, value in values.items()})


def index(**files):
    return json.dumps(
        {"metadata": {}, "weight_map": {key: f"{own}.safetensors" for key, own in files.items()}}
    ).encode()


SHARDED = {INDEX: index(a="1", b="2"), "1.safetensors": weights(a=1), "2.safetensors": weights(b=2)}


def below(folder, contents):
    return {f"{folder}/{name}": content for name, content in contents.items()}


def stored(contents):
    return sp.compress(files.write(Path("m"), contents), "ds")


def values(dataset, *names, **options):
    return {name: int(array[0]) for name, array in safetensors.load(dataset, names or None, **options).items()}


def cached(revisions, main):
    """Store a hub cache, whose snapshots are links to blobs."""
    for revision, contents in revisions.items():
        for name, content in contents.items():
            blob, link = Path("m/blobs", hashlib.sha256(content).hexdigest()), Path("m/snapshots", revision, name)
            files.write(blob.parent, {blob.name: content})
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(blob, link.parent))
    absent = {f".no_exist/{main}/{name}": b"" for name in (INDEX, "adapter_model.safetensors")}
    return stored(absent | ({"refs/main": main.encode()} if main else {}))


OTHERS = {
    "original": {"original/model.safetensors": weights(a=9, c=9)},
    "original with an index": below("original", SHARDED | {"1.safetensors": weights(a=9)}),
    "consolidated": {"consolidated.safetensors": weights(a=9), "consolidated.safetensors.index.json": index(a="x")},
    "stale": {"model.safetensors": weights(a=9, b=9)},
    "adapter": {"adapter_model.safetensors": weights(lora=9)},
    "variant": {"model.safetensors.index.fp16.json": index(a="half"), "half.safetensors": weights(a=9)},
    "damaged": {"broken.safetensors": b"version https://git-lfs.github.com/spec/v1"},
    "unlisted tensors": {"1.safetensors": weights(a=1, b=9, c=9)},
    "macOS": {"._1.safetensors": APPLE_DOUBLE, f"._{INDEX}": APPLE_DOUBLE},
    "BOM": {INDEX: codecs.BOM_UTF8 + SHARDED[INDEX]},
}


@pytest.mark.parametrize("others", OTHERS.values(), ids=OTHERS)
def test_the_index_decides(others):
    assert values(stored(SHARDED | others)) == {"a": 1, "b": 2}


def test_an_index_may_point_to_an_overlay():
    overlay = {INDEX: index(a="1", b="./new/fix"), "new/fix.safetensors": weights(a=9, b=3)}
    assert values(stored(SHARDED | overlay)) == {"a": 1, "b": 3}


def test_file_names_a_file_an_index_or_a_folder():
    dataset = stored(SHARDED | OTHERS["variant"] | OTHERS["original"])
    assert values(dataset, file="m/2.safetensors") == {"b": 2}
    assert values(dataset, file="m/model.safetensors.index.fp16.json") == {"a": 9}
    assert values(dataset, file="m/original") == values(dataset, file="m/original/") == {"a": 9, "c": 9}
    with pytest.raises(sp.EntryNotFoundError, match="no entry 'm/orig'"):
        values(dataset, file="m/orig")


def test_a_folder_needs_no_entry():
    files.write(Path("m"), SHARDED | OTHERS["original"])
    Path("list").write_text("m/original/model.safetensors\nm/1.safetensors\n")
    assert values(sp.compress([], "ds", files_from="list"), file="m/original") == {"a": 9, "c": 9}


def test_without_an_index_the_main_file_prevails():
    contents = {"model.safetensors": weights(a=1), "model.fp16.safetensors": weights(a=9)}
    contents |= {"._model.safetensors": APPLE_DOUBLE, "head.safetensors": weights(b=2)}
    contents |= below("checkpoint-5", {INDEX: index(a="1"), "1.safetensors": weights(a=9)})
    dataset = stored(contents | OTHERS["variant"])
    assert values(dataset) == {"a": 1, "b": 2} and not dataset.report.warnings


def test_the_index_of_a_variant_counts_if_it_is_alone():
    assert values(stored(OTHERS["variant"] | OTHERS["adapter"])) == {"a": 9}


def test_several_variants_need_a_choice():
    with pytest.raises(sp.UsageError, match=r"several indexes.*choose one with file="):
        values(stored(OTHERS["variant"] | {"model.bf16.safetensors.index.json": index(a="half")}))


def test_the_components_of_a_pipeline():
    unet = {f"diffusion_pytorch_model{variant}.safetensors": weights(u=4 + len(variant)) for variant in ("", ".fp16")}
    dataset = stored(below("text", SHARDED) | below("unet", unet) | {"text_2/model.safetensors": weights(a=3)})
    assert values(dataset, "b", "u") == {"b": 2, "u": 4}
    assert values(dataset, file="m/text") == {"a": 1, "b": 2}
    with pytest.raises(sp.UsageError, match=f"'a' is in both 'm/text/{INDEX}' and 'm/text_2/model"):
        values(dataset)


def test_a_missing_file_costs_only_its_tensors():
    dataset = stored({name: SHARDED[name] for name in (INDEX, "1.safetensors")} | OTHERS["stale"])
    assert values(dataset, "a") == {"a": 1}
    with pytest.raises(sp.EntryNotFoundError, match=r"puts 'b' into 'm/2\.safetensors', but .* has no entry"):
        values(dataset)


@pytest.mark.parametrize(
    ("content", "error", "problem"),
    [
        (index(a="2"), sp.DamageError, "which has no such tensor"),
        (index(a="../../1"), sp.EntryNotFoundError, "has no entry"),
        (index(a="/etc/1"), sp.EntryNotFoundError, "has no entry"),
        *((text, sp.DamageError, "no valid index") for text in (b"", b"[]", b"{}", b'{"weight_map": {"a": 1}}')),
    ],
)
def test_a_wrong_index(content, error, problem):
    with pytest.raises(error, match=problem):
        values(stored(SHARDED | {INDEX: content}))


def test_a_hub_cache_gives_its_main_revision():
    dataset = cached({"aaa": SHARDED | {"1.safetensors": weights(a=9)}, "bbb": SHARDED}, "bbb")
    assert values(dataset) == {"a": 1, "b": 2}
    assert values(dataset, file="m/snapshots/aaa") == {"a": 9, "b": 2}


def test_revisions_without_a_ref_must_agree():
    dataset = cached({"aaa": SHARDED | {"1.safetensors": weights(a=9)}, "bbb": SHARDED}, "")
    assert values(dataset, "b") == {"b": 2}
    with pytest.raises(sp.UsageError, match="'a' is in both 'm/snapshots/aaa/"):
        values(dataset)


def test_a_main_revision_without_weights(caplog):
    dataset = cached({"aaa": OTHERS["stale"], "bbb": {"config.json": b"{}"}}, "bbb")
    assert values(dataset) == {"a": 9, "b": 9} and "so 'm/snapshots/aaa' is loaded" in caplog.text


def test_a_main_revision_without_weights_leaves_the_choice_open():
    with pytest.raises(sp.UsageError, match="choose one of 'm/snapshots/aaa'"):
        values(cached({"aaa": OTHERS["stale"], "bbb": SHARDED}, "ccc"))
