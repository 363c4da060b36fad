"""Files from the safetensors package itself."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shardpress as sp
from shardpress.integrations import safetensors
from tests.support.arrays import bits_of, field, sizes_by_dtype, steps

stock = pytest.importorskip("safetensors.numpy")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TENSORS = {
    "a.weight": field(30_000).reshape(100, -1),
    "b.weight": field(20_001).astype(ml_dtypes.bfloat16),
    "b.bias": field(3).astype(ml_dtypes.bfloat16),
    "ids": steps(9000),
    "mask": np.ones((7, 3), bool),
    "none": field(0),
    "scale": np.array(2, "f4"),
}


def file_of(header, payload):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + payload


def compressed(content, **options):
    Path("m.safetensors").write_bytes(content)
    dataset = sp.compress("m.safetensors", "ds", codec="auto", overwrite=True, device="cpu", **options)
    assert dataset.read("m.safetensors") == content
    return dataset


def test_each_type_gets_its_codec_and_the_file_restores_exactly(device):
    stock.save_file(TENSORS, "m.safetensors", {"note": "x"})
    dataset = sp.compress("m.safetensors", "ds", codec="bitpack" if device == "gpu" else "auto", device=device)
    sizes = sizes_by_dtype(dataset)
    assert (sizes["float32"], sizes["bfloat16"], sizes["int64"]) == (120_004, 40_008, 72_000)
    sp.decompress("ds", "out")
    assert Path("out/m.safetensors").read_bytes() == Path("m.safetensors").read_bytes()
    loaded = safetensors.load("ds")
    assert loaded.keys() == TENSORS.keys() and all(bits_of(loaded[key]) == bits_of(TENSORS[key]) for key in TENSORS)


def test_some_tensors_of_a_model_in_several_files():
    Path("model").mkdir()
    stock.save_file({"a": field(), "both": steps()}, "model/1.safetensors")
    stock.save_file({"b": steps(), "both": field()}, "model/2.safetensors")
    dataset = sp.compress("model", "ds")
    assert [*safetensors.load(dataset, ["b", "a"])] == ["b", "a"]
    assert bits_of(safetensors.load("ds", "both", file="model/2.safetensors")["both"]) == bits_of(field())
    with pytest.raises(sp.UsageError, match="'both' is in both"):
        safetensors.load("ds")
    with pytest.raises(sp.EntryNotFoundError, match="no tensor 'c'"):
        safetensors.load("ds", ["a", "c"])
    with pytest.raises(sp.EntryNotFoundError, match="no entry that ends in"):
        safetensors.load(sp.compress(field(), "other"))


def tensor(start, stop, dtype="F32", shape=None):
    return {"dtype": dtype, "shape": [(stop - start) // 4] if shape is None else shape, "data_offsets": [start, stop]}


SOUND = file_of({"a": tensor(0, 400)}, field(100).tobytes())
DAMAGED = {
    "short": SOUND[:5],
    "cut": SOUND[:-1],
    "long header": b"\xff" * 8 + SOUND[8:],
    "no JSON": SOUND[:9] + b"\xff" + SOUND[10:],
    "a list": file_of([1], b""),
    "deep": (9000).to_bytes(8, "little") + b"[" * 9000,
    "no record": file_of({"a": 5}, b""),
    "overlap": file_of({"a": tensor(0, 8), "b": tensor(4, 12)}, bytes(12)),
    "backwards": file_of({"a": tensor(8, 0)}, bytes(8)),
    "FP4 without a shape": file_of({"a": tensor(0, 8, "F4", "wide")}, bytes(8)),
    "wrong shape": file_of({"a": tensor(0, 8, shape=[1 << 70])}, bytes(8)),
}


@pytest.mark.parametrize("content", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_header_makes_an_ordinary_file(content):
    assert "stored as an ordinary file" in compressed(content).report.warnings[0]
    with pytest.raises(sp.DamageError, match=r"'m\.safetensors' is no valid safetensors file"):
        safetensors.load("ds")


def test_gaps_odd_offsets_and_unknown_types_are_kept():
    header = {"a": tensor(3, 403), "packed": tensor(410, 419, "F6_E2M3", [12])}
    assert not compressed(file_of(header, b"gap" + field(100).tobytes() + bytes(range(30)))).report.warnings
    assert bits_of(safetensors.load("ds", "a")["a"]) == bits_of(field(100))
    with pytest.raises(sp.UnsupportedError, match="'packed' has the type 'F6_E2M3'"):
        safetensors.load("ds")


def test_fp4_needs_rows_of_whole_bytes():
    compressed(file_of({"odd": tensor(0, 3, "F4", [2, 3]), "even": tensor(3, 6, "F4", [3, 2])}, bytes(range(6))))
    assert safetensors.load("ds", "even")["even"].view("u1").tolist() == [[3], [4], [5]]
    with pytest.raises(sp.UnsupportedError, match="'F4' in rows of odd length"):
        safetensors.load("ds")


def test_many_small_runs_do_not_make_a_shard_each():
    header = {str(at): tensor(at, at + 4, "I32" if at % 8 else "F32") for at in range(0, 4000, 4)}
    assert compressed(file_of(header | {"large": tensor(4000, 404_000)}, field(101_000).tobytes())).report.shards == 2


def test_a_real_model():
    torch, hub = map(pytest.importorskip, ("torch", "huggingface_hub"))
    from safetensors.torch import load_file

    try:
        path = hub.hf_hub_download(MODEL, "model.safetensors")
    except (OSError, hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    report = sp.compress(path, "ds", device="cpu").report
    assert report.stored_size <= 0.68 * report.size and sp.verify("ds", against=path, device="cpu").ok
    torch.testing.assert_close(safetensors.load("ds"), load_file(path), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("snapshot", [None, "first"])
def test_tensors_load_onto_the_gpu(snapshot):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    stock.save_file(TENSORS, "m.safetensors", {"format": "pt"})
    sp.compress("m.safetensors", "ds", snapshot=snapshot)
    expected = load_file("m.safetensors", device="cuda:0")
    torch.testing.assert_close(safetensors.load("ds", device="cuda:0"), expected, rtol=0, atol=0)
