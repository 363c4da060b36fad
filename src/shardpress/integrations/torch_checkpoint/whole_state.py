"""Loading a checkpoint in one process, with no model to load it into."""

from collections.abc import Mapping
from typing import Any

import torch

from shardpress.arrays.view import whole
from shardpress.cuda.device import HOST
from shardpress.cuda.discovery import device_named
from shardpress.errors import EntryNotFoundError
from shardpress.formats.dataset.storage import storage_at
from shardpress.integrations.torch_checkpoint.checkpoint import Checkpoint, Read
from shardpress.integrations.torch_checkpoint.paths import nested
from shardpress.storage.paths import PathLike
from shardpress.storage.remote.options import StorageOptions


def load(
    dest: PathLike,
    key: str | None = None,
    *,
    at: str | None = None,
    device: Any = "cpu",
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Return the state dict that a `Writer` saved, or its member `key`, with each tensor whole and on `device`.

    It needs no process group. Tensors that were stored tied come back tied.
    """
    place = "cpu" if (found := device_named(device)) is HOST else f"cuda:{found.ordinal}"
    checkpoint = Checkpoint(storage_at(dest, StorageOptions(storage_options)), at, "auto")
    contents, reads, tensors = checkpoint.contents, [], {}
    paths = {fqn: path for fqn, path in contents.paths.items() if key is None or path[0] == key}
    if key is not None and not paths:
        raise EntryNotFoundError(f"the checkpoint has no key {key!r}")
    loaded = checkpoint.values(paths.keys() & contents.values.keys())
    for fqn in filter(contents.tensors.__contains__, paths):
        shape, shards = contents.tensors[fqn]
        arrays = {offsets: checkpoint.array(shard) for offsets, shard in shards.items()}
        if (tie := tuple((offsets, array._tie) for offsets, array in arrays.items())) not in tensors:
            tensors[tie] = torch.empty(shape, dtype=checkpoint.dtype_of(fqn), device=place)
            for offsets, array in arrays.items():
                part = tuple(slice(start, start + size) for start, size in zip(offsets, array.shape, strict=True))
                reads.append(Read(array, whole(array.shape), tensors[tie][part]))
        loaded[fqn] = tensors[tie]
    checkpoint.fill(reads)
    state = nested([(path, loaded[fqn]) for fqn, path in paths.items()])
    return state if key is None else state[key]
