"""Time saving a PyTorch checkpoint from the GPU and loading it there, beside safetensors and its uncompressed file.

The sample holds bare bfloat16 weights, which are repeated to fill the tensors of a transformer. Their signs are drawn
anew, or else long chunks and snapshots would find the repeats.
"""

import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import shardpress as sp
from benchmarks.common import GIB, publish, read_sample
from benchmarks.end_to_end import option_parser, remove
from shardpress.integrations import safetensors

WIDTH, INNER = 2048, 5632
LAYER = {
    **{f"attention.{name}": (WIDTH, WIDTH) for name in "qkvo"},
    **{f"mlp.{name}": (INNER, WIDTH) for name in ("gate", "up", "down")},
    **{f"norm.{number}": (WIDTH,) for number in range(2)},
}


def make_checkpoint(sample: bytes, nbytes: float, device: str = "cuda") -> dict[str, Any]:
    weights, tensors = torch.frombuffer(bytearray(sample), dtype=torch.bfloat16).to(device), {}
    layer_nbytes, used = weights.itemsize * sum(map(math.prod, LAYER.values())), 0
    random = torch.Generator(device).manual_seed(0)
    for layer in range(math.ceil(nbytes / layer_nbytes)):
        for name, shape in LAYER.items():
            count = math.prod(shape)
            places = torch.arange(used, used + count, device=device) % len(weights)
            values = torch.where(torch.rand(count, generator=random, device=device) < 0.5, 1, -1) * weights[places]
            tensors[f"layers.{layer}.{name}"], used = values.reshape(shape), used + count
    return tensors


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds_of(run: Callable[[], Any], rounds: int, after: Callable[[Any], None]) -> list[float]:
    times = []
    for _ in range(rounds + 1):
        wait_for_gpu()
        start = time.perf_counter()
        result = run()
        wait_for_gpu()
        times.append(time.perf_counter() - start)
        after(result)
        del result
    return times


def main() -> None:
    parser = option_parser(__doc__, room="3.5 times", rounds=3)
    parser.set_defaults(gib=6)
    options = parser.parse_args()
    state = make_checkpoint(read_sample(options.sample, GIB), options.gib * GIB)
    nbytes, rows = sum(tensor.nbytes for tensor in state.values()), []

    def check(loaded: dict[str, Any]) -> None:
        assert all(torch.equal(loaded[name].view(torch.int16), state[name].view(torch.int16)) for name in state)

    def add(job: str, by: str, run: Callable[[], Any], after: Callable[[Any], None] = check) -> None:
        first, *times = seconds_of(run, options.rounds, after)
        rate = nbytes / statistics.median(times) / 1e9
        rows.append({"job": job, "by": by, "gbps": round(rate, 1), "first_gbps": round(nbytes / first / 1e9, 1)})
        print(rows[-1], file=sys.stderr)

    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        file, dest = Path(folder, "model.safetensors"), Path(folder, "dataset")
        for by, codec in {"auto": None, "ans": "ans", "zstd": "zstd"}.items():  # auto is what the default flags give
            add("save", by, lambda codec=codec: sp.compress(state, dest, codec=codec), lambda _: remove(dest))
            dataset = sp.compress(state, dest, codec=codec)
            rows[-1]["percent"] = round(100 / dataset.report.ratio, 1)
            add("load", by, lambda: sp.open(dest).load(device="gpu"))
            remove(dest)
        add("save", "safetensors", lambda: save_file(state, file), lambda _: file.unlink())
        save_file(state, file, {"format": "pt"})
        add("load", "safetensors", lambda: load_file(file, device="cuda:0"))
        for by, snapshot in {"its file, after auto": None, "its file, in a snapshot": "first"}.items():
            percent = round(100 / sp.compress(file, dest, snapshot=snapshot).report.ratio, 1)
            add("load", by, lambda: safetensors.load(dest, device="gpu"))
            rows[-1]["percent"] = percent
            remove(dest)
    gpu = torch.cuda.get_device_name()
    title = f"{len(state)} tensors, {nbytes / GIB:.1f} GiB in {options.dir} on {gpu}"
    publish(title, rows, options.json, gpu=gpu, nbytes=nbytes)


if __name__ == "__main__":
    main()
