"""The recipe for the floats of each lossy file. Their bytes stay in the file's order."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardpress.arrays.view import Shape, View
from shardpress.codecs.grid import MAX_AXES, Grid
from shardpress.codecs.numeric import MAX_CHUNK_NBYTES
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from shardpress.codecs.primitives.extremes import Extremes, extremes_of
from shardpress.cuda.device import HOST
from shardpress.engine.bounds import Bound, with_few_values
from shardpress.engine.context import JobContext
from shardpress.engine.method import takes_tiles
from shardpress.engine.recipe import Recipe
from shardpress.engine.sizing import usable_cores
from shardpress.operations.compress.options import CompressOptions
from shardpress.sizes import MIB
from shardpress.sources.contents import Content
from shardpress.sources.files import SourceReader, Watch
from shardpress.storage.requests import all_at_once

MOST_SHAPES = 256  # each costs a recipe in the root for each of its bounds, so the files of rarer ones go without
READ_NBYTES, TASK_NBYTES = 4 * MIB, 64 * MIB


def lossy_recipes(contents: Sequence[Content], options: CompressOptions, context: JobContext) -> dict[str, Recipe]:
    """Give the recipes by the files' names. A file whose range allows no loss is left out."""
    method, lossy = options.method, {content.source.name: content for content in contents if content.lossy}
    bounds = dict.fromkeys(lossy, shared := method.bounds.shared)
    if shared.range_error:
        ranges = _ranges_of(list(lossy.values()), shared.fill_value, context)
        bounds = {name: bound for name, extremes in ranges.items() if (bound := shared.within(extremes))}
    sizes = {name: len(content.lossy or ()) for name, content in lossy.items()}
    bounds = with_few_values(bounds, sizes, options.most_fine_bounds)
    most_nbytes = method.given_chunk_size or min(options.shard_size or MAX_CHUNK_NBYTES, MAX_CHUNK_NBYTES)
    shapes = {name: _chunk_shape(lossy[name].shape, most_nbytes // lossy[name].item_nbytes) for name in bounds}
    weights = Counter[tuple[Shape, Bound]]()
    for name, shape in shapes.items():
        weights[shape, bounds[name]] += sizes[name]
    common, recipes = dict(weights.most_common(MOST_SHAPES)), {}
    for name, bound in bounds.items():
        content, shape = lossy[name], shapes[name]
        has_shape = bool(shape) and (shape, bound) in common
        recipes[name] = recipe = method.bounded(bound).lossy_for(content.dtype, has_shape=has_shape)
        if has_shape and len(shape) > 1 and takes_tiles(recipe):
            assert isinstance(recipe.codec, Grid)
            codec = replace(recipe.codec, shape=shape)
            recipes[name] = replace(recipe, codec=codec, chunk_size=math.prod(shape) * content.item_nbytes)
    return recipes


def _chunk_shape(shape: Shape, most_items: int) -> Shape:
    """Return a chunk of as many whole volumes as fit, or else planes, or else rows.

    It is empty for a file that has no shape.
    """
    inner = [length for length in shape if length > 1][1:][1 - MAX_AXES :]
    while math.prod(inner) > most_items:
        del inner[0]
    return (most_items // math.prod(inner), *inner) if shape else ()


def _ranges_of(contents: list[Content], fill_value: float | None, context: JobContext) -> dict[str, Extremes]:
    """Read the floats once more than the job would. If a file changes meanwhile, a further round measures it again."""

    def measure(task: tuple[Content, range]) -> Extremes:
        (content, part), found = task, []
        item = ITEM_TYPES[str(content.dtype)]
        with SourceReader(Watch()) as reader:
            buffer, dtype = HOST.empty(min(len(part), READ_NBYTES)), np.dtype(f"V{item.nbytes}")
            for start in part[::READ_NBYTES]:
                context.raise_if_stopped()
                reader.read([(content.source, start, data := buffer[: part.stop - start])])
                found.append(extremes_of(View.packed(HOST, data, (data.size // item.nbytes,), dtype), item, fill_value))
            reader.finish()
        return Extremes.joined(found)

    tasks = []
    for content in contents:
        floats = content.lossy or range(0)
        step = len(floats) if content.source.remote else TASK_NBYTES  # a server may ignore ranges
        tasks += [(content, floats[start : start + step]) for start in range(0, len(floats), step)]
    ranges = {content.source.name: Extremes() for content in contents}
    for (content, _), extremes in zip(tasks, all_at_once(measure, tasks, usable_cores()), strict=True):
        ranges[content.source.name] = Extremes.joined([ranges[content.source.name], extremes])
    return ranges
