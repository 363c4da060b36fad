"""Add up the bytes of the 20 checkpoints of `examples/training_run.py`, beside `torch.save` and ZipNN.

It needs `transformers` and `zipnn`. ZipNN gets each tensor of floats once; its deltas are against the checkpoint
before, so that a load would need them all.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from zipnn import ZipNN

import shardpress as sp
from benchmarks.common import publish
from examples.training_run import CHECKPOINTS, Training, option_parser


def tensors_in(state: dict[str, Any]) -> list[bytes]:
    tensors = {leaf.data_ptr(): leaf for leaf in tree_leaves(state) if torch.is_tensor(leaf) and leaf.ndim}
    return [own.cpu().view(torch.uint8).numpy().tobytes() for own in tensors.values() if own.is_floating_point()]


def bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def main() -> None:
    parser = option_parser()
    parser.description = __doc__
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), []
    for options.dtype in ("bfloat16", "float32"):
        run, totals, before = Training(options), Counter[str](), list[bytes]()
        plain, deltas = (ZipNN(bytearray_dtype=options.dtype, delta_compressed_type=kind) for kind in (0, "byte"))
        with tempfile.TemporaryDirectory(dir=".") as folder:
            file, alone, series = (Path(folder, name) for name in ("state.pt", "alone.sp", "series.sp"))
            for _ in range(CHECKPOINTS):
                run.advance(options.every)
                torch.save(state := run.state(), file)
                sp.compress(state, alone, overwrite=True)
                sp.compress(state, series, snapshot=f"step-{run.step}")
                tensors = tensors_in(state)
                by_zipnn = [len(plain.compress(bytearray(own))) for own in tensors]  # it changes its input
                pairs = zip(tensors, before, by_zipnn, strict=False)
                against = [min(len(deltas.compress(new, delta_second_data=old)), size) for new, old, size in pairs]
                totals.update(torch_save=file.stat().st_size, alone=bytes_in(alone), zipnn=sum(by_zipnn))
                totals.update(zipnn_deltas=sum(against or by_zipnn))
                before = tensors
            assert tensors_in(sp.open(series).load()) == before
            rows.append({"dtype": options.dtype, **totals, "series": bytes_in(series)})
            print(rows[-1], file=sys.stderr)
    publish("bytes of 20 checkpoints", rows, options.json, model=options.model, every=options.every)


if __name__ == "__main__":
    main()
