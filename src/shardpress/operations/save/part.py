"""One process's arrays: from a tree of them to entries and shard tasks."""

import copy
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from shardpress.arrays.dtypes import holds_strings
from shardpress.arrays.layout import Layout
from shardpress.arrays.tiled_view import TiledView
from shardpress.arrays.view import Shape, View
from shardpress.cuda.device import HOST, Device
from shardpress.engine.auto import AUTO, Auto
from shardpress.engine.context import JobContext
from shardpress.engine.method import explain_array, takes_tiles
from shardpress.engine.recipe import Recipe
from shardpress.errors import RefusedDataError
from shardpress.formats.dataset.entries import ARRAY, DEFAULT_FILE_MODE, LOSS, TREE, Entry
from shardpress.formats.dataset.entry_table import EntryTable
from shardpress.formats.dataset.manifest import consistently
from shardpress.formats.dataset.shard_writer import Written
from shardpress.formats.dataset.storage import Storage
from shardpress.formats.dataset.tree.nodes import TREE_NAME
from shardpress.formats.extents import Extent
from shardpress.formats.tiles import Tiles, as_stored, tiled_for
from shardpress.jobs.array_plan import ArrayPlan, LazyWork, Shipment, TaskGroup
from shardpress.jobs.plan import Plan
from shardpress.jobs.reports import Report
from shardpress.operations.compress.array_shards import Placement, ShardMaker
from shardpress.operations.compress.assembly import check_shard_count
from shardpress.operations.compress.options import CompressOptions
from shardpress.operations.series.arrays import digests_of, find_predecessors
from shardpress.operations.series.lineage import Lineage
from shardpress.operations.snapshot.ledger import OWN
from shardpress.sizes import MIB
from shardpress.sources.arrays import Arrays

LEAST_ROLE_NBYTES = 4 * MIB


class Target(NamedTuple):
    """Where the parts of a save write. It can be pickled."""

    storage: Storage
    batch: str
    options: CompressOptions
    has_base: bool


class SavedPart(NamedTuple):
    """What a commit needs to know of a part. It can be pickled."""

    entries: EntryTable
    """Their offsets in the part's own shards count from `OWN`. Lower ones are in the dataset already."""
    written: list[Written]
    """Their offsets count from 0."""
    origin: str = ""
    """That of the dataset, if the part relies on bytes in it."""


class PartPlan(ArrayPlan):
    """Arrays in memory share shards with those of their place and recipe. Each Dask block has shards of its own.

    It commits nothing: when it has finished, `saved` is for an `ArrayCommit`.
    """

    saved: SavedPart

    def __init__(self, arrays: Arrays, target: Target, context: JobContext, *, ships: bool = False) -> None:
        """With `ships`, arrays on the host are sent to a cluster. Their bounds must be absolute by now."""
        super().__init__()
        self._target, self._ships, options = target, ships, target.options
        self.codecs = options.method.codecs
        self._next_shard = self._end = 0
        self._lineage: Lineage | None = None
        self.may_read_again = False
        self.successor: PartPlan | None = None
        """The plan that has taken over, if this one could not rely on the dataset."""

        arrays = arrays.arranged_for(options.method)
        self._recipes = recipes = {
            name: options.for_bytes(recipe) if holds_strings(arrays.layouts[name].dtype) else recipe
            for name, recipe in arrays.recipes(options.method, options.most_fine_bounds).items()
        }
        layouts = {name: tiled_for(recipes[name], layout) for name, layout in arrays.layouts.items()}
        self._arrays = arrays = replace(arrays, layouts=layouts)
        views = {name: view.walked_in(arrays.layouts[name].order) for name, view in arrays.views.items()}
        is_series = bool(options.snapshot) and options.method.can_share_pieces
        self._digests = digests_of(views, context) if is_series else {}
        self._older = (
            self._find_older(views)
            if is_series and target.has_base and not (options.reread or ships or arrays.lazy)
            else {}
        )
        self._offsets = {name: old.offset for name, old in self._older.items() if old.digest == self._digests[name]}
        self._has_frozen = bool(self._offsets)
        self.nbytes = arrays.nbytes - sum(views.pop(name).nbytes for name in self._offsets)
        self._shard_size = options.shard_size_for(self.nbytes)

        structures = arrays.structures() if options.method.name == AUTO else {}  # auto chooses for a shard as a whole
        roles = _roles_of(views) if is_series and options.method.name == AUTO else {}
        groups: dict[tuple[Device, Recipe | Auto, object], dict[str, View]] = {}
        for name, view in views.items():
            kind = structures.get(name), roles.get(name), name in self._older
            groups.setdefault((view.device, recipes[name], kind), {})[name] = view
        for (place, recipe, _), group in groups.items():
            self._add_views(place, self._maker(recipe), group)
        for name, array in arrays.lazy.items():
            self._add_lazy(name, array, arrays.layouts[name], recipes[name])
        if not (self._next_shard or self._has_frozen):  # stock tools refuse empty input, so it gets a shard
            self._add_shard(self._maker(options.method.exact_for(None)), range(0), HOST, [])
        self.entries = self._list_entries(arrays, options)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Say where refused data lies. Shards fail in any order, so the arrays are searched from the first."""
        try:
            yield
        except RefusedDataError:
            for name, view in self._arrays.views.items():
                if error := explain_array(self._recipes[name], view, repr(name)):
                    raise error from None
            raise

    def finish(self, results: list[Any], context: JobContext) -> "Report | Plan":
        if self._has_frozen and any(item.damaged for item in results):  # they may lie in the damaged shard too
            return self._without_dataset(context)
        self.saved = SavedPart(self.entries, results, self._lineage.origin if self._lineage else "")
        lossy = any(item.recipe.codec.lossy for item in results)
        facts: dict[str, Any] = {"entries": len(self.entries), "size": int(self.entries.sizes.sum()), "lossy": lossy}
        return Report(dataset=self._target.storage.location, **facts, **context.summary())

    def _without_dataset(self, context: JobContext) -> "PartPlan":
        again = copy.copy(self)
        PartPlan.__init__(again, self._arrays, self._target._replace(has_base=False), context)
        self.successor = again
        return again

    def _find_older(self, views: Mapping[str, View]) -> dict[str, Entry]:
        layouts = {name: self._arrays.layouts[name] for name in views}
        find = partial(find_predecessors, layouts, self._target.options.given_chunk_size)
        entries, lineage = consistently(self._target.storage, find)
        self._lineage, self.may_read_again = lineage if entries else None, bool(entries)
        return entries

    def _maker(self, recipe: Recipe | Auto) -> ShardMaker:
        return ShardMaker(self._target.storage, self._target.batch, recipe, self._shard_size)

    def _place(self, name: str, nbytes: int) -> range:
        start, self._end = self._end, self._end + nbytes
        self._offsets[name] = OWN + start
        if self._lineage and name in self._older and isinstance(self._recipes[name], Auto):
            self._lineage.add(start, self._older[name], range(nbytes))
        return range(start, self._end)

    def _add_views(self, place: Device, maker: ShardMaker, views: dict[str, View]) -> None:
        start = self._end
        extents, tiles = list[Extent[View | TiledView]](), list[Tiles]()
        for name, view in views.items():
            if stream := self._place(name, view.nbytes):
                layout = self._arrays.layouts[name].in_c_order()
                extents.append(Extent(stream.start, stream.stop, as_stored(view, layout.tile)))
                tiles += filter(None, [_tiles_of(layout, view.shape, maker.recipe)])
        check_shard_count(self._next_shard + (self._end - start) // self._shard_size)
        for stream, own in maker.shards_in(range(start, self._end), Tiles.joined(tiles) if tiles else None):
            self._add_shard(maker, stream, place, extents, own)

    def _add_shard(
        self,
        maker: ShardMaker,
        stream: range,
        place: Device,
        views: list[Extent[View | TiledView]],
        tiles: Tiles | None = None,
    ) -> None:
        task = maker.task(self._next_shard, stream, place, views, tiles)
        if self._lineage:
            task = replace(task, reference=self._lineage.reference(stream))
        if self._ships and place is HOST and task.views:
            placement = Placement(self._next_shard, stream, (len(stream),), tiles=tiles)
            self.shipments.append(Shipment(maker, placement, task.gathered))
        else:
            self.groups.append(TaskGroup(place, lambda _: [task]))
        self._next_shard += 1

    def _add_lazy(self, name: str, array: Any, layout: Layout, recipe: Recipe | Auto) -> None:
        check_shard_count(max(array.npartitions, layout.nbytes // self._shard_size))
        maker = replace(self._maker(recipe), dtype=layout.dtype, what=repr(name), tile=layout.tile)
        stream, parts = self._place(name, layout.nbytes), []
        for block in layout.filled_blocks():
            own = stream[block.offset : block.offset + math.prod(block.shape) * layout.dtype.itemsize]
            origin, tiles = tuple(axis.start for axis in block.box), _tiles_of(layout, block.shape, recipe)
            parts.append((Placement(self._next_shard, own, block.shape, origin, tiles), [block.place]))
            self._next_shard += len(maker.shards_in(own, tiles))
        check_shard_count(self._next_shard)
        if parts:
            self.lazy.append(LazyWork(array, maker, parts))

    def _list_entries(self, arrays: Arrays, options: CompressOptions) -> EntryTable:
        now, links = time.time_ns(), arrays.links()

        def entry(name: str, kind: str, size: int, **details: Any) -> Entry:
            return Entry(name, kind, size, DEFAULT_FILE_MODE, now, attrs=options.entry_attrs.get(name), **details)

        entries = []
        for name, layout in arrays.layouts.items():
            first = arrays.ties.get(name, name)
            details = {"offset": self._offsets[first], "digest": self._digests.get(first), "link": links.get(name, 0)}
            loss = {LOSS: arrays.bound_of(name).to_dict()} if options.method.lossy_codec else {}
            entries.append(entry(name, ARRAY, layout.nbytes, array=layout.to_dict() | loss, **details))
        if arrays.tree is not None:
            entries.append(entry(TREE_NAME, TREE, 0, tree=arrays.tree))
        return EntryTable.of(sorted(entries, key=lambda entry: entry.name))


def _tiles_of(layout: Layout, block: Shape, recipe: Recipe | Auto) -> Tiles | None:
    return Tiles.of(layout.tiling_of(block), layout.dtype.itemsize) if takes_tiles(recipe) else None


def _roles_of(views: Mapping[str, View]) -> dict[str, str]:
    """Name the large kinds of tensors by their last word, such as `exp_avg`. Each drifts at its own pace.

    The offsets that end the name of a rank's shard are no word.
    """
    roles, sizes = {name: re.split("[./]", name.rstrip("0123456789,/"))[-1] for name in views}, Counter[str]()
    roles = {name: role for name, role in roles.items() if role.isidentifier()}
    for name, role in roles.items():
        sizes[role] += views[name].nbytes
    return {name: role for name, role in roles.items() if sizes[role] >= LEAST_ROLE_NBYTES}
