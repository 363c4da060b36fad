"""Inputs that hold arrays without labels. Each array becomes a variable, whose dimensions are numbered."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray

from shardpress.api.dataset import Dataset
from shardpress.errors import UsageError
from shardpress.formats.dataset.entries import ARRAY, TREE, tree_among
from shardpress.formats.dataset.tree import nodes
from shardpress.integrations.xarray.opening import dataset_at
from shardpress.integrations.zarr import from_zarr
from shardpress.sources.xarray.losses import with_loss
from shardpress.storage.paths import protocol_of


def bare_arrays_at(source: str, storage_options: Mapping[str, Any] | None) -> Any:
    """Return a `.npy` file, a lone Zarr array or a dataset's dict of arrays as a dataset, and None for all else."""
    name = os.path.splitext(os.path.basename(source))[0]
    if source.lower().endswith(".npy"):
        if protocol_of(source):
            raise UsageError("a .npy file is converted only from a path; copy it to a file first")
        return _labelled({name: (np.asarray(np.load(source, mmap_mode="r")), {})})
    if not protocol_of(source) and _is_zarr_array(source):
        lazy = from_zarr(source)
        import zarr

        return _labelled({name: (lazy, dict(zarr.open_array(source, mode="r").attrs))})
    is_folder = source.endswith((".sp", "/")) if protocol_of(source) else os.path.isdir(source)
    if (
        is_folder
        and (storage := dataset_at(source, storage_options))
        and not (dataset := Dataset(storage))._holds_xarray
    ):
        return _labelled(_arrays_of(dataset))
    return None


def _is_zarr_array(path: str) -> bool:
    with suppress(OSError), open(os.path.join(path, "zarr.json"), "rb") as file:
        return bool(json.load(file)["node_type"] == "array")
    return os.path.exists(os.path.join(path, ".zarray"))


def _arrays_of(dataset: Dataset) -> dict[str, tuple[Any, dict[str, Any]]]:
    tree = tree_among(dataset._reader.find)
    is_flat = nodes.is_dict(tree) and all(nodes.kind_of(node)[0] == nodes.ARRAY for _, node in nodes.children_of(tree))
    if not (is_flat and all(entry.kind in (ARRAY, TREE) for entry in dataset.entries())):
        raise UsageError(f"{dataset.location!r} holds more than a dict of arrays; load it, or restore its files first")
    arrays = {name: dataset[name] for name in dataset.names}
    return {
        name: (dataset.to_dask(name), with_loss({}, own.error_bound, own.relative_error))
        for name, own in arrays.items()
    }


def _labelled(arrays: Mapping[str, tuple[Any, dict[str, Any]]]) -> Any:
    def dims(name: str, ndim: int) -> list[str]:
        return [f"{name}_dim_{axis}" for axis in range(ndim)]

    return xarray.Dataset({name: (dims(name, data.ndim), data, attrs) for name, (data, attrs) in arrays.items()})
