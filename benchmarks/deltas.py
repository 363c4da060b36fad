"""Time deltas of weights on a GPU: the kernels, whole blobs, and a series of snapshots beside full ones.

The sample holds bare bfloat16 weights. A step adds noise to a master copy of them in float32, and rounds that again.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import torch

import shardpress as sp
from benchmarks.checkpoints import make_checkpoint, seconds_of
from benchmarks.common import GIB, publish, read_sample
from benchmarks.end_to_end import option_parser
from shardpress.engine.deltas import delta_recipe

STEPS = {"small": 1e-6, "medium": 1e-4, "large": 3e-3}
CASES = [
    *(("bfloat16", step) for step in STEPS),
    *((name, "medium") for name in ("float8_e4m3fn", "float32", "float64")),
]


def changed(weights: Any, rate: float) -> Any:
    """One step, in which a value changes as often as it would if its master copy lay anywhere in its rounding."""
    if weights.itemsize > 2:
        return weights + rate * torch.randn_like(weights)
    exact = weights.float()
    spacing = torch.finfo(weights.dtype).eps * exact.abs().log2().floor().exp2()
    return (exact + (torch.rand_like(exact) - 0.5) * spacing + rate * torch.randn_like(exact)).to(weights.dtype)


def rate_of(run: Callable[[], Any], nbytes: int, rounds: int, after: Callable[[Any], None] = lambda _: None) -> float:
    return round(nbytes / statistics.median(seconds_of(run, rounds + 2, after)[3:]) / 1e9, 1)


def blob_row(old: Any, new: Any, name: str, rounds: int) -> dict[str, Any]:
    old_bytes, new_bytes = (cupy.from_dlpack(own.view(torch.uint8)) for own in (old, new))
    recipe, rate = delta_recipe(name), partial(rate_of, nbytes=new.nbytes, rounds=rounds)
    codec, chunks = recipe.codec._against(old_bytes), sp.Batch.split(new_bytes, recipe.chunk_size)
    scratch = cupy.empty(codec.scratch_size(len(chunks), recipe.chunk_size), "u1")
    encoded = codec.encode_batch(chunks, scratch=scratch).check()
    decoded, blob = sp.Output.allocate(chunks.sizes, like=chunks), sp.encode(new, base=old)
    row = {
        "changed_percent": round(100 * (old_bytes != new_bytes).reshape(-1, new.itemsize).any(1).mean().item(), 2),
        "percent": round(100 * blob.size / new.nbytes, 2),
        "kernel_encode": rate(lambda: codec.encode_batch(chunks, out=encoded, scratch=scratch)),
        "kernel_decode": rate(lambda: codec.decode_batch(encoded, out=decoded)),
        "encode": rate(lambda: sp.encode(new, base=old)),
        "decode": rate(lambda: sp.decode(blob, base=old)),
    }
    assert (decoded.check().data == new_bytes).all() and sp.inspect(blob).needs_base
    assert torch.equal(sp.decode(blob, base=old).view(torch.uint8), new.view(torch.uint8))
    return row


def series_rows(state: dict[str, Any], dest: Path, rounds: int) -> list[dict[str, Any]]:
    """Each kind of snapshot follows the first one, and is forgotten after each round."""

    def check(loaded: dict[str, Any]) -> None:
        assert all(torch.equal(loaded[name].view(torch.int16), own[name].view(torch.int16)) for name in own)

    nbytes, rows = sum(tensor.nbytes for tensor in state.values()), []
    sp.compress(state, dest, snapshot="base")
    for kind in ("full", "frozen", *STEPS):
        own = {name: changed(tensor, STEPS[kind]) for name, tensor in state.items()} if kind in STEPS else state
        save = partial(sp.compress, own, dest, snapshot=kind, reread=kind == "full")
        row = {"snapshot": kind, "save": rate_of(save, nbytes, rounds, lambda _, kind=kind: sp.forget(dest, kind))}
        row["percent"] = round(100 * save().report.stored_size / nbytes, 2)
        row["load"] = rate_of(lambda: sp.open(dest).load(device="gpu"), nbytes, rounds, check)
        row["load_on_cpu"] = rate_of(lambda: sp.open(dest).load(), nbytes, 1)
        sp.forget(dest, kind)
        rows.append(row)
        print(row, file=sys.stderr)
    return rows


def main() -> None:
    parser = option_parser(__doc__, room="1.5 times", rounds=3)
    parser.set_defaults(gib=4)
    options = parser.parse_args()
    torch.manual_seed(0)
    sample, rows = read_sample(options.sample, GIB), []
    weights = torch.frombuffer(bytearray(sample), dtype=torch.bfloat16).cuda()
    for name, step in CASES:
        dtype = getattr(torch, name)
        old = weights.repeat(-(-GIB // len(weights)))[: GIB // dtype.itemsize]
        # Wider types get low bits, and the narrower one its range, as in a real model.
        old = (
            changed(old.to(dtype), STEPS[step])
            if dtype.itemsize > 2
            else (old * (64 if dtype.itemsize < 2 else 1)).to(dtype)
        )
        new = changed(old, STEPS[step] * (64 if dtype.itemsize < 2 else 1))
        rows.append({"dtype": name, "step": step} | blob_row(old, new, name, 3 * options.rounds))
        print(rows[-1], file=sys.stderr)
    del old, new
    state = make_checkpoint(sample, options.gib * GIB)
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        rows += series_rows(state, Path(folder, "run.sp"), options.rounds)
    publish(f"deltas on {torch.cuda.get_device_name()}", rows, options.json, tensors=len(state))


if __name__ == "__main__":
    main()
