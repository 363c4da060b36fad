"""Write a sample of each of our Zarr codecs: `python -m tests.zarr_stores.numbers.freeze FOLDER cpu|gpu`."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import zarr

import shardpress as sp
from tests.zarr_stores.numbers.fields import FILL, field, with_holes

DIGESTS = "zarr-digests.json"


def digest(values):
    return hashlib.sha256(values.astype(values.dtype.newbyteorder("<")).tobytes()).hexdigest()


def freeze(folder, device):
    store, values = folder / "store.zarr", with_holes(field((7, 20, 30)))
    arrays = {
        "grid": (values[:5], {"error_bound": 0.05, "fill_value": FILL, "chunks": (4, 20, 16)}),
        "grid64": (field((40, 50), "f8"), {"range_error": 1e-3, "shards": False}),
        "bitpack": (values[0], {"relative_error": 0.01}),
        "ans": (field((2000,), "f2"), {"codec": "ans"}),
        "cascaded": (np.arange(2000) // 7 * 100, {"codec": "cascaded", "level": 2}),
        "sparse24": (field((8, 64), "f2") * np.tile(np.float16([0, 1, 1, 0]), 16) + 0, {"codec": "sparse24"}),
    }
    for name, (array, options) in arrays.items():
        sp.to_zarr(array, store, path=name, device=device, **options)
    sp.to_zarr(values[5:], store, path="grid", append_dim=0, device=device)
    serializer, steps = {"name": "shardpress.cascaded"}, np.arange(600_000) // 50_000
    zarr.create_array(store, name="parts", data=steps, chunks=steps.shape, serializer=serializer, compressors=None)
    digests = {name: digest(array[...]) for name, array in sorted(zarr.open_group(store).arrays())}
    (folder / DIGESTS).write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    freeze(Path(sys.argv[1]), sys.argv[2])
