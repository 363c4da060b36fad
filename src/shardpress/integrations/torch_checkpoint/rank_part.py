"""One rank's share of a save: from its write items to shards in the dataset, which nothing lists yet."""

import io
import zipfile
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import DefaultSavePlanner, SavePlan, SavePlanner, WriteItem

from shardpress.api.array_job import ArrayJob
from shardpress.api.job import Job, started
from shardpress.api.runner import Runner
from shardpress.arrays.view import Shape
from shardpress.engine.context import JobContext
from shardpress.errors import UsageError
from shardpress.formats.dataset.tree.nodes import Node, children_of
from shardpress.integrations.torch_checkpoint.contents import shard_key
from shardpress.integrations.torch_checkpoint.paths import entry_name, path_in
from shardpress.integrations.torch_checkpoint.values import tagged
from shardpress.operations.save.part import PartPlan, SavedPart, Target
from shardpress.sources.arrays import Arrays


class Share(NamedTuple):
    """What a rank holds of an item."""

    fqn: str
    offsets: Shape | None
    """None if it holds all of it."""
    name: str
    value: Any


class RankPart(NamedTuple):
    """What a rank tells the coordinator."""

    saved: SavedPart
    nodes: list[tuple[str, Shape | None, Node]]
    """Each share's fqn and offsets, and what stands for it in the tree."""


def shares_of(plan: SavePlan, planner: SavePlanner) -> list[Share]:
    """Ask the planner for the data of each item. Empty shards are left out."""
    shares = []
    for item in plan.items:
        name = entry_name(path_in(plan.planner_data, fqn := item.index.fqn) or (fqn,))
        if item.tensor_data is None:
            shares.append(Share(fqn, None, name, tagged(_value_of(item, planner), fqn)))
            continue
        tensor, chunk, shape = planner.resolve_data(item), item.tensor_data.chunk, item.tensor_data.size
        if tensor.shape != chunk.sizes:
            raise UsageError(f"{fqn!r} has the shape {tuple(tensor.shape)} here, but {tuple(chunk.sizes)} in the plan")
        if not shape.numel():  # the first of its shards stands for all
            shares += [] if any(chunk.offsets) else [Share(fqn, None, name, tensor.new_empty(shape))]
        elif chunk.sizes == shape:
            shares.append(Share(fqn, None, name, tensor))
        elif tensor.numel():
            shares.append(Share(fqn, tuple(chunk.offsets), f"{name}/{shard_key(chunk.offsets)}", tensor))
    return shares


def write_part(shares: list[Share], target: Target, device: str) -> RankPart:
    """Compress the shares into shards of the target's batch. Tensors on a GPU are compressed there."""
    arrays, plans = Arrays.capture({share.name: share.value for share in shares}), list[PartPlan]()

    def make_plan(context: JobContext) -> PartPlan:
        plans.append(PartPlan(replace(arrays, tree=None).bounded_by(target.options.method), target, context))
        return plans[-1]

    job: Job[Any] = Job(ArrayJob("compress", target.storage.location, make_plan, Runner.choose(device, None, 0)))
    started(job, wait=True).result()
    described = zip(shares, children_of(arrays.tree), strict=True)
    saved = (plans[-1].successor or plans[-1]).saved
    return RankPart(saved, [(share.fqn, share.offsets, node) for share, (_, node) in described])


def _value_of(item: WriteItem, planner: SavePlanner) -> Any:
    """Return the value of an item that is no tensor, which a planner gives as the bytes of `torch.save`."""
    methods = ("resolve_data", "transform_object")
    if all(getattr(type(planner), name, None) is getattr(DefaultSavePlanner, name) for name in methods):
        return planner.lookup_object(item.index)
    data = io.BytesIO(planner.resolve_data(item).getvalue())
    if not zipfile.is_zipfile(data):
        raise UsageError(f"the planner gives {item.index.fqn!r} as bytes that are not from torch.save, so of no value")
    data.seek(0)
    return torch.load(data, map_location="cpu", weights_only=False)  # this process has just pickled it
