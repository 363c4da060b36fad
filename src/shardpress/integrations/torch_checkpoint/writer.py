"""The storage writer, which takes PyTorch's calls for a save and stages the state for `async_save`."""

import threading
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import Metadata, SavePlan, SavePlanner, StorageWriter
from torch.distributed.checkpoint.metadata import MetadataIndex, StorageMeta
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from shardpress.codecs.codec import Codec
from shardpress.engine.devices import check_device_choice
from shardpress.errors import UsageError
from shardpress.integrations.torch_checkpoint import host_memory
from shardpress.integrations.torch_checkpoint.coordinator import OpenSave, note_end_of_own_saves
from shardpress.integrations.torch_checkpoint.delivery import Delivery, deliver, take_delivery
from shardpress.integrations.torch_checkpoint.located import Located, done
from shardpress.integrations.torch_checkpoint.rank_part import RankPart, Share, shares_of, write_part
from shardpress.integrations.torch_checkpoint.staging import staged
from shardpress.integrations.torch_checkpoint.tensors import is_plain
from shardpress.jobs.reports import CompressReport
from shardpress.operations.compress.options import CompressOptions
from shardpress.storage.paths import PathLike

_coordinated = threading.local()  # the save that this thread coordinates, since one writer may be in several


class Writer(Located, StorageWriter, AsyncStager):  # type: ignore[misc]
    """The `storage_writer` for `save` and `async_save` of `torch.distributed.checkpoint`.

    Each rank compresses its own shards, and one commit makes them all visible. With `snapshot`, the checkpoint joins
    the others in the dataset `dest`. A `checkpoint_id` takes the place of `dest`. The options are those of `compress`.

    PyTorch wraps our errors in its `CheckpointException`. `use_collectives=False` is refused with several ranks, since
    it could not be atomic. Tied tensors are stored once only if one rank writes both, which the planner's
    `dedup_save_to_lowest_rank=True` ensures.
    """

    report: CompressReport | None
    """That of the last save, on the rank that coordinated it."""

    _synchronize_after_execute = False

    def __init__(
        self,
        dest: PathLike | None = None,
        *,
        snapshot: str | None = None,
        reread: bool = False,
        overwrite: bool = False,
        codec: str | Codec | None = None,
        level: int | None = None,
        prefer: str | None = None,
        chunk_size: int | str | None = None,
        shard_size: int | str | None = None,
        attrs: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        Located.__init__(self, dest, storage_options)
        check_device_choice(device)
        encoding: dict[str, Any] = {"level": level, "prefer": prefer, "chunk_size": chunk_size}
        encoding |= {"codec": codec, "shard_size": shard_size}
        self._options = CompressOptions.checked(
            snapshot=snapshot, reread=reread, overwrite=overwrite, attrs=attrs, **encoding
        )
        self._device, self._gpu, self.report = device, _current_gpu(), None

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Copy the state into pinned memory, which the process keeps for its next `async_save`."""
        note_end_of_own_saves()
        copy, gpu = staged(state_dict)
        self._gpu = _current_gpu() if gpu is None else gpu
        return copy

    def synchronize_staging(self) -> None:
        """There is nothing to wait for, since `stage` returns a finished copy."""

    def close(self) -> None:
        """Free the pinned memory that this process keeps for `async_save`, but for that of saves under way."""
        host_memory.free_idle()

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True) and dist.is_initialized() and dist.get_world_size() > 1:
            why = "one commit makes the shards of all ranks visible, so the coordinator must hear from each"
            raise UsageError(f"use_collectives=False is not supported: {why}")
        self._storage()
        deliver(None)
        _coordinated.save = self.report = None

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        _coordinated.save = save = OpenSave(self._storage(), self._options, len(plans))
        deliver(save.target)
        return [replace(plan, storage_data=Delivery(save.target)) for plan in plans]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        try:
            part = self._write(shares_of(plan, planner))
        except BaseException:
            if (save := _coordinated.save) and save.ranks == 1:
                save.give_up()
            raise
        stored_nbytes = sum(written.shard.stored_size for written in part.saved.written)
        return done([WriteResult(MetadataIndex(""), stored_nbytes, part)])

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        save, _coordinated.save = _coordinated.save, None
        self.report = save.commit(metadata, [result.storage_data for own in results for result in own])

    def _write(self, shares: list[Share]) -> RankPart:
        target = take_delivery()
        own = self._storage().location, self._options.snapshot
        if own != (theirs := (target.storage.location, target.options.snapshot)):
            found = f"this one has {own}, and the coordinator {theirs}"
            raise UsageError(f"all ranks must name the same dataset and snapshot, but {found}")
        # A process that has not started CUDA is left so. The thread of an `async_save` begins on the first GPU.
        device = "cpu" if self._device == "auto" and not torch.cuda.is_initialized() else self._device
        with nullcontext() if self._gpu is None or device == "cpu" else torch.cuda.device(self._gpu):
            part = write_part(shares, target, device)
        tensors = (share.value for share in shares if isinstance(share.value, torch.Tensor))
        host_memory.end_leases_at([tensor.data_ptr() for tensor in tensors if is_plain(tensor) and tensor.is_cpu])
        return part


def _current_gpu() -> int | None:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else None
