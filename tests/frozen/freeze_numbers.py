"""Samples of typed, filtered and lossy data. The recipes reach every mapping, layer and item size."""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np

import shardpress as sp
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.cuda.discovery import open_gpu
from tests.support import number_samples as shapes

CHUNK_SIZE = 8192
FLOATS = (shapes.smooth_with_specials, shapes.prices)
PATTERNS = (*FLOATS, shapes.multiples_with_outliers, shapes.categories, shapes.runs, shapes.sparse)
# For each file: its type, the shapes of its chunks, and how it is compressed.
FILES = {
    "ans.fp8": ("float8_e4m3", FLOATS, {"codec": "ans"}),
    "ans.bf16": ("bfloat16", FLOATS, {"codec": "ans"}),
    "ans-big-endian.npy": (">float32", FLOATS[:1], {"codec": "ans"}),
    "ans.npy": ("float64", FLOATS[:1], {"codec": "ans"}),
    "bitpack-integers.npy": (">int16", FLOATS, {"codec": "bitpack"}),
    "bitpack-floats.npy": ("float64", FLOATS[:1], {"codec": "bitpack"}),
    "absolute.bf16": ("bfloat16", FLOATS, {"error_bound": 2, "raw": True}),
    "absolute-half.npy": ("float16", FLOATS, {"error_bound": 0.3}),
    "absolute-single.npy": ("float32", FLOATS, {"error_bound": 0.01, "fill_value": 1.25}),
    "absolute-double.npy": (">float64", FLOATS, {"error_bound": 1e-3}),
    "relative.npy": ("float32", FLOATS, {"relative_error": 0.01}),
    "cascaded-bytes.npy": ("int8", PATTERNS, {"codec": "cascaded", "level": 2}),
    "cascaded-integers.npy": ("int64", PATTERNS, {"codec": "cascaded"}),
    "cascaded-single.npy": ("float32", PATTERNS, {"codec": "cascaded", "level": 2}),
    "cascaded-double.npy": (">float64", (shapes.prices, shapes.widened), {"codec": "cascaded"}),
    "shuffle.npy": ("int32", FLOATS, {"codec": "zstd", "filters": ["delta", "shuffle"]}),
    "bitshuffle.npy": (">int64", FLOATS, {"codec": "lz4", "filters": ["delta", "bitshuffle"]}),
    "filtered-ans.npy": ("int16", FLOATS, {"codec": "ans", "filters": ["shuffle"]}),
    "odd-offset.bin": ("int32", (shapes.multiples_with_outliers,) * 2, {"codec": "auto", "prefer": "ratio"}),
}
BLOBS = ("absolute-single.npy", "cascaded-integers.npy", "shuffle.npy")


def digest(content):
    return hashlib.sha256(content).hexdigest()


def write_source(path):
    """Returns the options that compress it."""
    dtype, chunks, options = FILES[path.name]
    item, rng = ITEM_TYPES[dtype], np.random.default_rng(0)
    content = b"".join(shapes.as_bytes(item, shape(rng, item, CHUNK_SIZE // item.nbytes - 3)) for shape in chunks)
    if path.suffix == ".npy":
        np.save(path, np.frombuffer(content, np.dtype(dtype.lstrip(">")).newbyteorder(">" if ">" in dtype else "<")))
        return options
    path.write_bytes(b"odd" + content if path.suffix == ".bin" else content)
    return options if path.suffix == ".bin" else options | {"dtype": dtype}


def freeze_numbers(folder, device):
    """What lossy data decodes to is frozen too, once it is found to be within its bound."""
    dest = folder / "dataset"
    with tempfile.TemporaryDirectory() as scratch:
        for source in (Path(scratch, name) for name in FILES):
            options = write_source(source) | {"chunk_size": CHUNK_SIZE}
            sp.compress(source, dest, append=dest.exists(), device=device, **options)
            if source.name in BLOBS:
                array = open_gpu().from_host(np.load(source)) if device == "gpu" else np.load(source)
                sp.encode(array, **options).tofile(folder / f"{source.stem}.blob")
        sp.verify(dest, against=sorted(Path(scratch).iterdir()), device=device)
    dataset = sp.open(dest)
    digests = {name: digest(dataset.read(name)) for name in dataset.names}
    digests |= {path.name: digest(sp.decode(path.read_bytes()).tobytes()) for path in sorted(folder.glob("*.blob"))}
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
