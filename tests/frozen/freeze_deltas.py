"""A series whose base is forgotten and partly erased, and a delta blob of each item size."""

import hashlib
import json

import numpy as np

import shardpress as sp
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import open_gpu
from tests.deltas.support import BF16, drifting, states

BLOBS = {"int8": ("i1", 3000), "bfloat16": (BF16, 66_000), "float32": (">f4", 1000), "float64": ("f8", 600)}


def digests_of(state):
    return {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in state.items()}


def freeze_deltas(folder, device):
    """What is expected comes from the sources."""
    place, dest, expected = open_gpu() if device == "gpu" else HOST, folder / "series", {"snapshots": {}, "blobs": {}}
    options, frozen = {"device": device, "chunk_size": 8192}, np.arange(999, dtype="f4")
    for name, state in zip("abc", states({"removed": 13_000, "weight": 20_001}), strict=False):
        sp.compress(state | {"frozen": frozen}, dest, snapshot=name, **options)
        expected["snapshots"][name] = digests_of({"weight": state["weight"], "frozen": frozen})
    sp.forget(dest, "a", device=device)
    sp.remove(dest, "removed", device=device)
    del expected["snapshots"]["a"]
    for name, (dtype, count) in BLOBS.items():
        run = drifting(count, 1e-4, dtype)
        old, new = (place.from_host(next(run).view(np.uint8)) for _ in range(2))
        place.to_host(sp.encode(old, "ans", dtype=dtype)).tofile(folder / f"{name}.base")
        place.to_host(sp.encode(new, "ans", dtype=dtype, base=old)).tofile(folder / f"{name}.delta")
        expected["blobs"] |= digests_of({name: place.to_host(new)})
    (folder / "deltas.json").write_text(json.dumps(expected, indent=1) + "\n")
