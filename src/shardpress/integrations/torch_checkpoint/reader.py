"""The storage reader, which takes PyTorch's calls for a load."""

import io
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.distributed.checkpoint import LoadPlan, LoadPlanner, Metadata, ReadItem, StorageReader
from torch.distributed.checkpoint import metadata as described
from torch.distributed.checkpoint.planner import LoadItemType
from torch.futures import Future

from shardpress.engine.devices import check_device_choice
from shardpress.errors import ReplacedError, UsageError
from shardpress.formats.dataset.names import checked_at
from shardpress.integrations.torch_checkpoint.checkpoint import Checkpoint, Read
from shardpress.integrations.torch_checkpoint.located import Located, done
from shardpress.storage.paths import PathLike


class Reader(Located, StorageReader):  # type: ignore[misc]
    """The `storage_reader` for `torch.distributed.checkpoint.load`, with any number of ranks and any sharding.

    `at` names a snapshot, and by default each load takes the latest. A `checkpoint_id` takes the place of `dest`.
    Tensors on a GPU are decoded there, and those on the host on the CPU unless `device` is "gpu".
    """

    def __init__(
        self,
        dest: PathLike | None = None,
        *,
        at: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        Located.__init__(self, dest, storage_options)
        check_device_choice(device)
        at = checked_at(at)
        self._at, self._device = at, device
        self._opened: Checkpoint | None = None
        self._failure: Exception | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        """Open the checkpoint.

        PyTorch drops an error from here, and asks again with `rank`. That call gets empty metadata, so that the load
        goes on to `set_up_storage_reader`, whose errors reach the caller.
        """
        if "rank" in kwargs and self._failure:
            return Metadata({})
        try:
            self._opened = self._failure = None
            return self._metadata_of(self._checkpoint())
        except Exception as error:
            self._failure = error
            raise

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return replace(plan, storage_data=self._checkpoint().identity)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Refuse a mix of checkpoints. Each rank opens the dataset itself, and a save may have committed meanwhile."""
        if len(found := {plan.storage_data for plan in plans} - {None}) > 1:
            names = " and ".join(sorted(repr(name) for name, _ in found))
            raise ReplacedError(
                f"the ranks have opened different checkpoints, {names}; load again, or name one with at"
            )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        checkpoint = self._checkpoint()
        of_values = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
        if unknown := {item.storage_index.fqn for item in of_values} - checkpoint.contents.values.keys():
            raise UsageError(f"the plan reads the value {min(unknown)!r}, which the checkpoint lacks")
        values = checkpoint.values(item.storage_index.fqn for item in of_values)
        checkpoint.fill([self._read_for(item, planner) for item in plan.items if item.type != LoadItemType.BYTE_IO])
        for item in of_values:  # a planner takes only pickles, so each is made here, from checked values
            torch.save(values[item.storage_index.fqn], data := io.BytesIO())
            data.seek(0)
            planner.load_bytes(item, data)
        return done(None)

    def _checkpoint(self) -> Checkpoint:
        self._opened = self._opened or Checkpoint(self._storage(), self._at, self._device)
        return self._opened

    def _metadata_of(self, checkpoint: Checkpoint) -> Metadata:
        contents = checkpoint.contents
        items = {fqn: described.BytesStorageMetadata() for fqn in contents.paths}
        for fqn, tensor in contents.tensors.items():
            chunks = [
                described.ChunkStorageMetadata(torch.Size(offsets), torch.Size(shard.layout.shape))
                for offsets, shard in tensor.shards.items()
            ]
            properties = described.TensorProperties(checkpoint.dtype_of(fqn))
            items[fqn] = described.TensorStorageMetadata(properties, torch.Size(tensor.shape), chunks)
        return Metadata(items, contents.planner_data, storage_meta=described.StorageMeta(self.checkpoint_id))

    def _read_for(self, item: ReadItem, planner: LoadPlanner) -> Read:
        index = item.storage_index
        tensor = self._checkpoint().contents.tensors.get(index.fqn)
        shard = tensor.shards.get(tuple(index.offset or (0,) * len(tensor.shape))) if tensor else None
        box = tuple(range(start, start + size) for start, size in zip(item.storage_offsets, item.lengths, strict=True))
        if shard is None or not _is_within(box, shard.layout.shape):
            raise UsageError(f"the plan reads a part of {index.fqn!r} that the checkpoint lacks")
        target = planner.resolve_tensor(item).detach()
        return Read(self._checkpoint().array(shard), box, target, partial(planner.commit_tensor, item, target))


def _is_within(box: tuple[range, ...], shape: tuple[int, ...]) -> bool:
    axes = zip(box, shape, strict=False)
    return len(box) == len(shape) and all(0 <= indices.start <= indices.stop <= length for indices, length in axes)
