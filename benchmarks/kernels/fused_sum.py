"""Time the kernel of examples/column_sum.cu beside decoding a column and then calling `cupy.sum`.

A suffix such as .i32 gives a file's dtype, and only integers are taken. The method is that of `resident.py`.
Both sums are compared with that of the original values.
"""

import argparse
import sys
from pathlib import Path

import cupy
import numpy as np

import shardpress as sp
from benchmarks.common import MIB, files_in, item_type_in_name, publish
from benchmarks.kernels.resident import Ours, gbps, load_batch, parse_with_batch_options
from shardpress.cuda.discovery import open_gpu

SOURCE = Path(__file__).parents[2] / "examples" / "column_sum.cu"
CODECS = ["bitpack", "cascaded"]
CPP_TYPES = {"int8": "signed char", "int16": "short", "int32": "int", "int64": "long long"}
WARP = 32


def measure(name: str, dtype: str, chunks: sp.Batch, chunk_size: int) -> dict[str, float]:
    codec = sp.get_codec(name, dtype=dtype)
    column, decoded = codec.encode_batch(chunks).check(), sp.Output.allocate(chunks.sizes, like=chunks)
    decode, values = Ours(codec, len(chunks), chunk_size).decoder(column, decoded), decoded.data.view(dtype)
    kernel = sp.cuda.compile(SOURCE, defines={"CODEC": name.title(), "VALUE": CPP_TYPES[dtype]}).kernel("sum_column")
    totals = cupy.empty(3, np.int64)

    def fused() -> cupy.ndarray:
        totals.fill(0)
        kernel(len(column), WARP, [column.data, column.offsets, column.sizes, int(np.iinfo(dtype).min), totals])
        return totals

    def two_steps() -> cupy.ndarray:
        decode()
        return cupy.sum(values)

    expected = int(cupy.sum(chunks.data.view(dtype)))
    if (fused().tolist(), int(two_steps())) != ([expected, values.size, 0], expected):
        sys.exit(f"{name}: the sums differ")
    ways = {"decode": decode, "cupy_sum": values.sum, "both": two_steps, "fused": fused}
    rates = {way: gbps(run, chunks.data.size) for way, run in ways.items()}
    return {**rates, "fused_x": round(rates["fused"] / rates["both"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="yours, or a folder of them; .xz files are unpacked first")
    options = parse_with_batch_options(parser, has_peer=False)

    device, chunk_size, rows = open_gpu().label, options.chunk_kib << 10, []
    for path in files_in(options.files):
        item = item_type_in_name(path)
        if item and item.name in CPP_TYPES and (loaded := load_batch(path, options.mib * MIB, chunk_size)):
            file = path.name.removesuffix(".xz")
            rows += [
                {"file": file, "codec": name, **measure(name, item.name, loaded[1], chunk_size)} for name in CODECS
            ]

    title = f"GB/s on {device}, {options.mib} MiB in chunks of {options.chunk_kib} KiB"
    publish(title, rows, options.json, device=device, batch_mib=options.mib, chunk_kib=options.chunk_kib)


if __name__ == "__main__":
    main()
