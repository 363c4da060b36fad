"""Time `sparse24` beside cuSPARSELt's compress step, and sparse products beside PyTorch's dense ones (cuBLAS).

The matrices are square, random and on the GPU. Packing is in dense GB/s, by the method of `resident.py`.
So are products, in TFLOP/s that count the zeros too; a call's time is the host's, until the result is complete. A
product's error is the largest of its first rows against float64, as a share of their largest item.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import torch

import shardpress as sp
from benchmarks.common import publish
from benchmarks.kernels.blobs import median_microseconds
from benchmarks.kernels.resident import Ours, gbps, time_decode
from shardpress.cuda.discovery import open_gpu
from shardpress.integrations import cusparselt

OUT_DTYPES = {"float16": "float16", "bfloat16": "bfloat16", "int8": "int32", "float8_e4m3fn": "bfloat16"}
CHUNK_SIZE = 1 << 16
CHECKED_ROWS = 256
ROUNDS, CALLS = 5, 20


def random_matrix(rows: int, columns: int, dtype: str) -> torch.Tensor:
    spread = 25 if dtype == "int8" else 1
    return (spread * torch.randn(rows, columns, device="cuda")).clamp(-127, 127).to(getattr(torch, dtype))


def measure_packing(weights: torch.Tensor, dtype: str) -> dict[str, float]:
    chunks = sp.Batch.split(cupy.from_dlpack(weights.view(torch.uint8)), CHUNK_SIZE)
    codec = sp.get_codec("sparse24", dtype=dtype)
    ours, packed, nbytes = Ours(codec, len(chunks), CHUNK_SIZE), codec.encode_batch(chunks).check(), chunks.data.size
    pack = gbps(ours.encoder(chunks, packed), nbytes)
    with cusparselt.Plan(weights, weights) as plan:
        peer = gbps(partial(plan._library.compress, weights.data_ptr()), nbytes)
        peer_nbytes = plan._library._arrays["compressed"].nbytes
    return {
        "size_%": round(100 * int(packed.sizes.sum()) / nbytes, 2),
        "cusparselt_size_%": round(100 * peer_nbytes / nbytes, 2),
        "unpack": time_decode(ours, packed, chunks),
        "pack": pack,
        "cusparselt_compress": peer,
        "pack_x": round(pack / peer, 2),
    }


def dense_product(weights: torch.Tensor, inputs: torch.Tensor, out: torch.Tensor) -> Callable[[], object]:
    if weights.dtype == torch.int8:
        return partial(torch._int_mm, weights, inputs, out=out)
    if weights.element_size() == 1:
        one = torch.ones((), device="cuda")
        return partial(torch._scaled_mm, weights, inputs, one, one, out_dtype=out.dtype, out=out)
    return partial(torch.mm, weights, inputs, out=out)


def error_of(multiply: Callable[[], object], out: torch.Tensor, exact: torch.Tensor) -> float:
    out.zero_()
    multiply()
    error = float((out[:CHECKED_ROWS] - exact).abs().max() / exact.abs().max())
    if not error <= (torch.finfo(out.dtype).eps if out.is_floating_point() else 0):
        sys.exit(f"a product into {out.dtype} is off by {error:.2g}")
    return float(f"{error:.2g}")


def measure_product(weights: torch.Tensor, columns: int, dtype: str) -> dict[str, float]:
    inputs = random_matrix(columns, weights.shape[1], dtype).T  # both libraries read this order for every dtype
    out = torch.empty(len(weights), columns, dtype=getattr(torch, OUT_DTYPES[dtype]), device="cuda")
    ways = {"dense": dense_product(weights, inputs, out)}
    plans = [cusparselt.Plan(weights, inputs, out_dtype=out.dtype, search=search) for search in (False, True)]
    for way, plan in zip(("sparse", "searched"), plans, strict=True):
        ways[way] = partial(plan._library.multiply, inputs.data_ptr(), out.data_ptr(), out.data_ptr())
    exact = weights[:CHECKED_ROWS].double() @ inputs.double()
    errors = {way: error_of(multiply, out, exact) for way, multiply in ways.items()}

    # In turns, since a GPU at its power limit slows down.
    rounds = [{way: gbps(run, 2 * weights.numel() * columns) for way, run in ways.items()} for _ in range(ROUNDS)]
    tflops = {way: round(statistics.median(rates[way] for rates in rounds) / 1000) for way in ways}
    return {
        **tflops,
        "searched_x": round(tflops["searched"] / tflops["dense"], 2),
        "dense_call_us": median_microseconds(lambda: (ways["dense"](), torch.cuda.synchronize()), CALLS),
        "plan_call_us": median_microseconds(partial(plans[-1], inputs, out=out), CALLS),
        "error": max(errors["sparse"], errors["searched"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=8192, help="of both sides of the sparse matrix")
    parser.add_argument("--columns", type=int, nargs="*", default=[8192, 1024, 128], help="of the dense matrices")
    parser.add_argument("--dtypes", nargs="+", choices=OUT_DTYPES, default=list(OUT_DTYPES))
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    torch.manual_seed(0)
    rows: list[dict[str, Any]] = []
    for dtype in options.dtypes:
        weights = sp.sparse24.prune(random_matrix(options.length, options.length, dtype))
        rows.append({"dtype": dtype, **measure_packing(weights, dtype)})
        rows += [{"dtype": dtype, "columns": n, **measure_product(weights, n, dtype)} for n in options.columns]
    device = open_gpu().label
    publish(f"{options.length} x {options.length} on {device}", rows, options.json, device=device)


if __name__ == "__main__":
    main()
