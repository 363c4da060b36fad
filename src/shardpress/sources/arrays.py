"""The arrays that a job was given."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shardpress.arrays.blocks import checked_chunks
from shardpress.arrays.dtypes import describe_dtype
from shardpress.arrays.interchange import is_dask_array, view_of
from shardpress.arrays.layout import Layout
from shardpress.arrays.view import View
from shardpress.codecs.numeric.item_types import item_type_of
from shardpress.codecs.numeric.structured import probed_part
from shardpress.codecs.primitives.extremes import Extremes
from shardpress.codecs.registry import structure_in
from shardpress.display import some_of
from shardpress.engine.auto import Auto
from shardpress.engine.bounds import Bound, with_few_values
from shardpress.engine.devices import EXECUTORS
from shardpress.engine.method import Method
from shardpress.engine.passes import INPUT
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.formats.dataset.tree.nodes import Node, children_of, is_dict
from shardpress.formats.dataset.tree.saving import flatten
from shardpress.formats.tiles import MOST_TINY_TILES, tiny_tiles_in

LINK_BITS = 48  # so that any JSON parser keeps the number exact
EXACT = Bound()


@dataclass(frozen=True)
class Arrays:
    """A job's source, as it was at the call."""

    tree: Node
    layouts: dict[str, Layout]
    views: dict[str, View]
    """The arrays in memory. Of tied ones, only the first is here."""
    lazy: dict[str, Any]
    """The Dask arrays."""
    ties: dict[str, str] = field(default_factory=dict)
    """From each further name of a view to its first one, which has the same layout."""
    bounds: dict[str, Bound] = field(default_factory=dict)
    """Those of the arrays that are to be lossy."""

    @classmethod
    def capture(cls, source: object) -> Self:
        """Take views of the arrays. Call it in the user's thread, whose current streams produce them."""
        tree, arrays = flatten(source)
        lazy = {name: array for name, array in arrays.items() if is_dask_array(array)}
        views = {name: view_of(array, repr(name)) for name, array in arrays.items() if name not in lazy}
        layouts = {name: Layout.of(view) for name, view in views.items()}
        for name, array in lazy.items():
            blocks = checked_chunks(array, repr(name))
            layouts[name] = Layout(array.dtype, tuple(map(sum, blocks)), "C", blocks)
        for dtype, name in {layout.dtype: name for name, layout in reversed(layouts.items())}.items():
            try:
                describe_dtype(dtype)
            except UsageError as error:
                raise UsageError(f"cannot store {name!r}: {error}") from None
        for device in {view.device for view in views.values()}:
            with device.activate():
                device.wait()
        ties = _ties_among(views, {})
        layouts |= {name: layouts[first] for name, first in ties.items()}
        return cls(tree, layouts, {name: view for name, view in views.items() if name not in ties}, lazy, ties)

    @property
    def nbytes(self) -> int:
        """How much there is to encode. Tied arrays count once."""
        return sum(layout.nbytes for name, layout in self.layouts.items() if name not in self.ties)

    def links(self) -> dict[str, int]:
        """Give the names of each tie their `link`.

        It is random, since appends and other ranks number theirs too, and a hash of a name would outlast its removal.
        """
        firsts = {first: 1 + secrets.randbits(LINK_BITS) for first in self.ties.values()}
        return firsts | {name: firsts[first] for name, first in self.ties.items()}

    @property
    def may_name_files(self) -> bool:
        has_strings = any(isinstance(child, str) for _, child in children_of(self.tree))
        return has_strings and not (self.layouts and is_dict(self.tree))

    def bounded_by(self, method: Method) -> Self:
        """Give the arrays their bounds, and refuse options that none of them takes.

        A lone number, such as a learning rate, is never lossy and never refused. Names stay tied only if their bounds
        are equal.
        """
        self.arranged_for(method)  # a strict codec's refusal names the array, so it comes first
        kinds = {name: (layout.dtype, bool(layout.shape)) for name, layout in self.layouts.items()}
        examples = {kind: name for name, kind in kinds.items()}
        recipes = {kind: method.for_array(kind[0], repr(name), has_axes=kind[1]) for kind, name in examples.items()}

        def obstacle(name: str) -> str | None:
            if isinstance(recipe := recipes[kinds[name]], Recipe) and recipe.codec.lossy:
                return None
            return str(kinds[name][0]) if kinds[name][1] else "a scalar"

        bounds = method.bounds.assigned(self.layouts, obstacle)
        dtypes = sorted({str(dtype) for dtype, has_axes in examples if has_axes})
        method.check_applies(recipes.values(), some_of(dtypes) or "scalars")
        views = self.views | {name: self.views[first] for name, first in self.ties.items()}
        ties = _ties_among(views, bounds) if self.ties and method.bounds.named else self.ties
        return replace(self, views={name: views[name] for name in views if name not in ties}, ties=ties, bounds=bounds)

    def measured(self, extremes: Mapping[str, Extremes]) -> Self:
        """Make the bounds of those arrays absolute, and of the ones that are tied to them. Some must then be exact."""
        own = {name: bound.within(extremes.get(name, Extremes())) for name, bound in self.bounds.items()}
        bounds = {name: own[self.ties.get(name, name)] for name in own}
        return replace(self, bounds={name: bound for name, bound in bounds.items() if bound})

    def recipes(self, method: Method, most_fine_bounds: int) -> dict[str, Recipe | Auto]:
        """A recipe's bound may be a little tighter than its array's, so that more arrays share it."""
        sizes = {name: self.layouts[name].nbytes for name in self.bounds}
        bounds = with_few_values(self.bounds, sizes, most_fine_bounds)
        tiny = {name: count for name in bounds if (count := tiny_tiles_in(self.layouts[name]))}
        shapeless = tiny if sum(tiny.values()) > MOST_TINY_TILES else {}
        found, recipes = dict[object, Recipe | Auto](), {}
        for name, own in self.layouts.items():
            bound, has_axes, has_shape = bounds.get(name, EXACT), bool(own.shape), name not in shapeless
            if (kind := (own.dtype, bound, has_axes, has_shape)) not in found:
                found[kind] = method.bounded(bound).for_array(
                    own.dtype, repr(name), has_axes=has_axes, has_shape=has_shape
                )
            recipes[name] = found[kind]
        return recipes

    def bound_of(self, name: str) -> Bound:
        return self.bounds.get(name, EXACT)

    def arranged_for(self, method: Method) -> Self:
        return replace(self, layouts={name: method.arranged(old, repr(name)) for name, old in self.layouts.items()})

    def structures(self) -> dict[str, str | None]:
        """Name the structured codec that recognises each large array in memory, waiting once for each device."""
        found = {}
        for device in {view.device for view in self.views.values()}:
            own = {name: view for name, view in self.views.items() if view.device is device and len(view.shape) > 1}
            parts = {name: part for name, view in own.items() if (part := probed_part(view.nbytes))}
            if not (nbytes := sum(map(len, parts.values()))):
                continue
            with EXECUTORS.of(device).lane() as lane:
                windows = lane.on_device(INPUT, nbytes)[:nbytes].reshape(len(parts), -1)
                for (name, part), row in zip(parts.items(), windows, strict=True):
                    own[name].walked_in(self.layouts[name].order).pack(part.start, row)
                for name, row in zip(parts, device.to_host(windows), strict=True):
                    if item := item_type_of(own[name].dtype):
                        found[name] = structure_in(row.tobytes(), item)
        return found


def _ties_among(views: dict[str, View], bounds: dict[str, Bound]) -> dict[str, str]:
    """Find the views that were given under several names. Those that merely overlap are not tied."""
    firsts: dict[object, str] = {}
    found = {
        name: firsts.setdefault((view.identity, view.library, bounds.get(name)), name) for name, view in views.items()
    }
    return {name: first for name, first in found.items() if first != name}
