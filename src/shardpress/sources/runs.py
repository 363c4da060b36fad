"""Cutting a file of tensors into runs of one type, each of which can have a recipe of its own."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shardpress.codecs.numeric.structured import probed_part
from shardpress.codecs.registry import structure_in
from shardpress.engine.context import JobContext
from shardpress.engine.method import items_of
from shardpress.engine.recipe import Recipe
from shardpress.errors import DamageError
from shardpress.sources import safetensors
from shardpress.sources.files import Source


class Run(NamedTuple):
    """Bytes of one type. They begin with a whole item."""

    nbytes: int
    dtype: str | None
    structure: str | None = None
    """The structured codec that recognises them."""
    recipe: Recipe | None = None
    """Theirs, if they are lossy."""


def runs_of_tensors(
    source: Source, read: Callable[[int, int], bytes], probes: bool, context: JobContext
) -> tuple[Run, ...]:
    """Cut a safetensors file into runs. Its header only steers the codecs, so a wrong one costs only ratio."""
    try:
        tensors = safetensors.read_tensors(read, source.size)
    except DamageError as error:
        context.warn(f"{source.path!r} is stored as an ordinary file, since it is no valid safetensors file: {error}")
        return ()
    runs, end, structure = [], 0, None
    for tensor in tensors:
        item = items_of(tensor.layout.dtype) if tensor.layout else None
        if probes and item and (part := probed_part(len(tensor.span))):  # a small one goes with those before it
            structure = structure_in(read(tensor.span[part.start], len(part)), item)
        runs += [Run(tensor.span.start - end, None), Run(len(tensor.span), item.name if item else None, structure)]
        end = tensor.span.stop
    return joined_runs([*runs, Run(source.size - end, None)])


def joined_runs(runs: Iterable[Run]) -> tuple[Run, ...]:
    by_kind = itertools.groupby((run for run in runs if run.nbytes), key=lambda run: run[1:])
    return tuple(Run(sum(run.nbytes for run in group), *kind) for kind, group in by_kind)
