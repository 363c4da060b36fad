"""Write samples of stored xarray objects: `python -m tests.xarray_datasets.freeze FOLDER cpu|gpu`."""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import shardpress as sp
from tests.xarray_datasets.datasets import PACKING, climate, written

DIGESTS = "xarray-digests.json"


def described(tree):
    """Return what a reader must find in each group, in terms that do not depend on xarray's release."""

    def attrs(holder):
        return {key: [np.asarray(own).dtype.kind, np.asarray(own).tolist()] for key, own in holder.attrs.items()}

    def variable(own):
        values = own.values.astype("M8[ns]") if own.dtype.kind == "M" else own.values
        values = values.astype(str) if values.dtype.kind in "OT" else values
        values = np.where(np.isnan(values), values.dtype.type("nan"), values) if values.dtype.kind == "f" else values
        data = values.astype(values.dtype.newbyteorder("<"))
        digest = hashlib.sha256(data.tobytes()).hexdigest()
        return {"dims": list(own.dims), "dtype": data.dtype.str, "attrs": attrs(own), "digest": digest}

    groups = {node.path: node.to_dataset(inherit=False) for node in tree.subtree}
    return {
        path: {
            "attrs": attrs(group),
            "coords": sorted(group.coords),
            "variables": {name: variable(own) for name, own in group.variables.items()},
        }
        for path, group in groups.items()
    }


def freeze(folder, device):
    """`compress` stores variables decoded, and `convert` as their file does, so each gives a sample."""
    data = climate(days=3).isel(lat=slice(4, 20), lon=slice(14, 34))
    data["name"] = "lon", np.array([f"stätion {number}" for number in range(20)], object)
    inner = xr.Dataset({"packed": data.sst.variable, "flag": ("lon", np.arange(20) > 9)}, attrs={"steps": [1, 2]})
    inner["packed"].encoding = PACKING
    tree = xr.DataTree.from_dict({"/": data, "/a/b": inner})
    options = {"error_bound": {"u": 0.5}, "range_error": {"sst": 1e-3}, "relative_error": {"p": 1e-4}, "device": device}
    sp.compress(tree, folder / "compressed.sp", **options)
    sp.verify(folder / "compressed.sp", against=tree, device=device)
    with tempfile.TemporaryDirectory() as scratch:
        sp.convert(written(tree, Path(scratch, "in.nc")), folder / "converted.sp", **options)
    digests = {name: described(sp.open(folder / name).load()) for name in ("compressed.sp", "converted.sp")}
    (folder / DIGESTS).write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    freeze(Path(sys.argv[1]), sys.argv[2])
