"""What the ranks of a test's process group run."""

import functools
import os
import signal
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import shardpress as sp
from shardpress.integrations.torch_checkpoint import Reader, Writer
from shardpress.storage.files import StoredFile
from tests.torch_checkpoint.states import Training, described, failing, load_into, save, tensors


@functools.cache
def mesh_of(shape=None, device="cpu"):
    return init_device_mesh(device, shape or (dist.get_world_size(),))


def sharded(state, axes=(0,), device="cpu"):
    """Cut whole tensors along an axis for each of the mesh's, or not for None. No rank talks to another."""
    mesh = mesh_of((2, 2) if len(axes) == 2 else None, device)
    placements = [Replicate() if axis is None else Shard(axis) for axis in axes]
    return {
        name: distribute_tensor(whole.to(device), mesh, placements, src_data_rank=None) for name, whole in state.items()
    }


def local_parts(state):
    return described({name: tensor.to_local() for name, tensor in state.items()})


def train_and_save(dest, device="cpu", is_async=False):
    """Return the state that was saved, and that of two steps later."""
    training = Training(0, mesh_of(None, device), device).train(2)
    saved = described(training.state_dict())
    if is_async:  # its collectives run beside those of the training, so they need a group of their own
        group = dist.new_group(backend="gloo")
        future = dcp.async_save({"run": training}, storage_writer=Writer(dest), process_group=group)
        training.train(2)
        future.result()
    else:
        save({"run": training}, dest)
        training.train(2)
    return saved, described(training.state_dict())


def resume(dest, device="cpu", save_to=None):
    """Return the state that was loaded, and that of two steps later."""
    training = load_into({"run": Training(1, mesh_of(None, device), device).train(1)}, dest)["run"]
    if save_to:
        save({"run": training}, save_to)
    return described(training.state_dict()), described(training.train(2).state_dict())


def save_tensors(dest, axes=(0,), seed=0, device="cpu", **options):
    save(sharded(tensors(seed), axes, device), dest, **options)


def check_tensors(dest, axes=(0,), seed=0, device="cpu", **options):
    loaded = load_into(sharded(tensors(seed + 1), axes, device), dest, **options)
    assert local_parts(loaded) == local_parts(sharded(tensors(seed), axes, device))
    assert {tensor.to_local().device.type for tensor in loaded.values()} == {device}


def save_tensors_and_change_them(dest, device="cpu", checkpointer="thread"):
    state, kind = sharded(tensors(), device=device), AsyncCheckpointerType(checkpointer)
    future = dcp.async_save(state, storage_writer=Writer(dest), async_checkpointer_type=kind)
    for name, other in sharded(tensors(1), device=device).items():
        state[name].to_local().copy_(other.to_local())
    future.result()


def large():
    return {"weight": torch.randn(2048, 512, generator=torch.Generator().manual_seed(0))}


def save_large(dest):
    save(sharded(large()), dest, chunk_size="64KiB")


def save_drifting_series(dest, device, is_async):
    """Save a frozen tensor and one that changes little, and load them by columns. Return the bytes of each save."""

    def state_at(step, axis=0):
        drifting = large()["weight"].T.contiguous()
        drifting.view(torch.int32)[:, ::7] += step
        return sharded(large() | {"drifting": drifting}, (axis,), device)

    sizes = []
    for step in range(3):
        state, writer = state_at(step), Writer(dest, snapshot=str(step))
        dcp.async_save(state, storage_writer=writer).result() if is_async else dcp.save(state, storage_writer=writer)
        sizes.append(writer.report and writer.report.stored_size)
    if not dist.get_rank():
        sp.forget(dest, "0")
    dist.barrier()
    for step in (1, 2):
        blank = sharded({"weight": torch.zeros(2048, 512), "drifting": torch.zeros(512, 2048)}, (1,), device)
        assert local_parts(load_into(blank, dest, at=str(step))) == local_parts(state_at(step, 1))
    return sizes


def count_bytes_of_load(dest):
    def fill_at(file, offset, buffer):
        counts.append(buffer.nbytes)
        original(file, offset, buffer)

    counts, original, state = [], StoredFile.fill_at, sharded({"weight": torch.zeros(2048, 512)})
    with mock.patch.object(StoredFile, "fill_at", fill_at):
        load_into(state, dest)
    assert local_parts(state) == local_parts(sharded(large()))
    return sum(counts)


class Faulty(Writer):
    """One rank writes its shards, and then fails or dies."""

    def __init__(self, dest, rank, dies, **options):
        super().__init__(dest, **options)
        self._is_faulty, self._dies = dist.get_rank() == rank, dies

    def write_data(self, plan, planner):
        results = super().write_data(plan, planner)
        dist.barrier()
        if self._is_faulty and self._dies:
            os.kill(os.getpid(), signal.SIGKILL)
        if self._is_faulty:
            raise OSError("a planted fault")
        return results


def save_with_a_fault(dest, rank, is_async, **options):
    state, writer = sharded(tensors(1)), Faulty(dest, rank, dies=False, **options)
    with failing(OSError, "a planted fault"):
        dcp.async_save(state, storage_writer=writer).result() if is_async else dcp.save(state, storage_writer=writer)


def save_and_die(dest, rank, **options):
    try:
        dcp.save(sharded(tensors(1)), storage_writer=Faulty(dest, rank, dies=True, **options))
    except RuntimeError:
        return "lost its peer"
    return "saved"


def save_series_with_cached_plans(dest, is_async):
    """The third state has one more tensor on one rank, so that only some plans are sent again."""

    class Planner(dcp.DefaultSavePlanner):
        """Plans are cached by the name of the class."""

    Planner.__name__ += str(is_async)
    planner = Planner(enable_plan_caching=True)
    for step in range(4):
        state = sharded(tensors(step)) | ({"late": torch.tensor(step)} if step >= 2 and dist.get_rank() else {})
        options = {"storage_writer": Writer(dest, snapshot=f"step-{step}"), "planner": planner}
        dcp.async_save(state, **options).result() if is_async else dcp.save(state, **options)


def save_own_and_shared_values(dest):
    rank = dist.get_rank()
    save({"loader": {f"rank {rank}": {"seen": bytes([rank]), "at": rank}}, "step": 7, "bias": torch.ones(3)}, dest)


def round_trip_sharded_tensor(dest):
    """Each rank has two shards, which both lie in one stored shard when the whole tensor is loaded back."""

    def cut(whole):
        tensor = sharded_tensor.zeros(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"] * 2), *whole.shape)
        for shard in tensor.local_shards():
            shard.tensor.copy_(whole.narrow(0, shard.metadata.shard_offsets[0], shard.metadata.shard_sizes[0]))
        return tensor

    whole = tensors()["matrix"]
    dcp.async_save({"matrix": cut(whole)}, storage_writer=Writer(dest, snapshot="cut")).result()
    save({"matrix": whole}, dest, snapshot="whole")
    for at in ("cut", "whole"):
        loaded = load_into({"matrix": cut(-whole)}, dest, at=at)["matrix"]
        found, wanted = ([shard.tensor for shard in own.local_shards()] for own in (loaded, cut(whole)))
        assert described(found) == described(wanted)


def check_refusals(dest):
    state, rank = sharded(tensors()), dist.get_rank()
    try:
        dcp.save(state, storage_writer=Writer(dest), use_collectives=False)
        raise AssertionError("it was saved")
    except sp.UsageError as error:
        assert "use_collectives=False is not supported" in str(error)
    with failing(sp.UsageError, "all ranks must name the same dataset and snapshot"):
        save(state, dest, snapshot=f"rank {rank}")
    with failing(sp.UsageError, "disagree on whether 'a' is a dict, list or value"):
        save({"a": {"b": 1}} if rank else {"a": 1}, dest)
    with failing(sp.UsageError, "the shards of 'matrix' leave gaps"):
        dcp.save({"matrix": state["matrix"]}, storage_writer=Writer(f"{dest}-{rank}"), no_dist=True)
    for name in "ab":
        save(state, dest, snapshot=name)
    with failing(sp.StorageError, "the ranks have opened different checkpoints, 'a' and 'b'"):
        dcp.load(state, storage_reader=Reader(dest, at="ab"[rank]))
