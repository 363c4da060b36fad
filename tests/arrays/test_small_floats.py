"""PyTorch's floats of 8 and 4 bits, in checkpoints and safetensors files."""

import numpy as np
import pytest

import shardpress as sp
from shardpress.integrations import safetensors
from tests.support.arrays import noise

torch = pytest.importorskip("torch")
stock = pytest.importorskip("safetensors.torch")

FP4 = "float4_e2m1fn_x2"
NAMES = [FP4, *(f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"))]
BITS = noise((32, 48), "u1")

pytestmark = pytest.mark.parametrize("where", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])


def bits_in(tensor, name):
    assert tensor.dtype == getattr(torch, name)
    return tensor.view(torch.uint8).tolist()


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint(name, where):
    plain = torch.from_numpy(BITS).to(where)
    parts = {"whole": plain, "strided": plain[1:, ::3].T, "one": plain[2, 2], "none": plain[:0]}
    dataset = sp.compress({key: part.view(getattr(torch, name)) for key, part in parts.items()}, "ds")
    out = {key: torch.zeros_like(part).view(getattr(torch, name)) for key, part in parts.items()}
    for loaded in (dataset.load(device=where), dataset.load(out=out)):
        assert all(bits_in(loaded[key], name) == part.tolist() for key, part in parts.items())
    assert bits_in(dataset["whole"][3:5], name) == BITS[3:5].tolist()
    assert np.array_equal(dataset.load("whole", library="numpy").view("u1"), BITS)
    sp.decompress("ds", "out")
    assert np.array_equal(np.load("out/whole.npy").view("u1"), BITS)


@pytest.mark.parametrize("name", NAMES)
def test_a_safetensors_file(name, where):
    stock.save_file({"w": torch.from_numpy(BITS).view(getattr(torch, name))}, "m.safetensors", {"format": "pt"})
    loaded = safetensors.load(sp.compress("m.safetensors", "ds"), device=where)["w"]
    assert bits_in(loaded, name) == BITS.tolist() and loaded.device == torch.device(where)


def test_fp4_shrinks_to_its_entropy(where):
    nibbles = np.random.default_rng(0).binomial(15, 0.5, (2, 400, 500)).astype("u1")
    dataset = sp.compress(torch.from_numpy(nibbles[0] << 4 | nibbles[1]).to(where).view(getattr(torch, FP4)), "ds")
    shares = np.bincount(nibbles.ravel()) / nibbles.size
    assert 8 * dataset.report.stored_size < 1.02 * nibbles.size * -(shares * np.log2(shares)).sum()
