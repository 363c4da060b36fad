"""How the user wants data encoded. It becomes a recipe once the type of the items is known."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from shardpress.arrays.dtypes import is_small_float
from shardpress.arrays.layout import Layout
from shardpress.arrays.view import Shape, View
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.codec import Codec, level_of
from shardpress.codecs.grid import TILE_NBYTES, Grid
from shardpress.codecs.numeric.item_types import BYTES, ITEM_TYPES, ItemType, item_type_of, parse_item_type
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.codecs.registry import CODECS, resolve_codec
from shardpress.engine.auto import AUTO, DEFAULT_PREFERENCE, Auto
from shardpress.engine.bounds import Bound, Bounds, ByName
from shardpress.engine.recipe import Recipe, resolve_filters
from shardpress.errors import UsageError
from shardpress.retry import warn

CODEC_CHOICES = (*CODECS, AUTO)
TYPES_THAT_NUMPY_LACKS = ("bfloat16", "float8_e4m3", "float8_e5m2")
# A template has this bound until each array's own is known. It lets no value move.
PENDING_BOUND = math.ulp(0.0)

Filters = Iterable[str] | str | None


@dataclass(frozen=True)
class Method:
    template: Recipe | Auto
    dtype: str | None = None
    """The dtype that the user gave. The template has it too, if it has a use for it."""
    bounds: Bounds = field(default_factory=Bounds)
    picks_codec: bool = False
    """Whether a bound came without a codec. The template is then `bitpack`, and data that suits `grid` gets that."""
    given_chunk_size: int | None = None
    """For a lossy job. It is also the size of a tile."""

    @classmethod
    def checked(
        cls,
        *,
        codec: str | Codec | None = None,
        default_codec: str | None = None,
        level: int | None = None,
        chunk_size: int | str | None = None,
        dtype: object = None,
        filters: Filters = None,
        prefer: str | None = None,
        error_bound: ByName = None,
        relative_error: ByName = None,
        range_error: ByName = None,
        fill_value: ByName = None,
    ) -> Self:
        loss = Bounds.checked(error_bound, relative_error, range_error, fill_value)
        if not (isinstance(codec, Codec | None) or (isinstance(codec, str) and codec in CODEC_CHOICES)):
            raise UsageError(f"unknown codec {codec!r}; choose from {', '.join(CODEC_CHOICES)}")
        given = None if dtype is None else parse_item_type(dtype).name
        if codec == AUTO or (codec is None and prefer is not None):
            return cls(_checked_auto(prefer, chunk_size, level, filters, loss).with_items(given), given)
        if prefer is not None:
            raise UsageError("--prefer is for --codec auto")
        picks_codec = codec is None and bool(loss.given)
        if codec is None:
            codec = Bitpack.name if picks_codec else default_codec
        recipe = Recipe.from_options(_codec_with(codec, level, loss), chunk_size, filters)
        if given and recipe.item_dtype not in (None, given):
            raise UsageError(f"the dtype {given} contradicts the codec's own, {recipe.item_dtype}")
        loss = Bounds(Bound.of_codec(recipe.codec)) if loss.is_fixed else loss  # a codec may bring its own
        typed, size = recipe if recipe.item_dtype else recipe.with_items(given), recipe.chunk_size
        return cls(typed, given or recipe.item_dtype, loss, picks_codec, None if chunk_size is None else size)

    @property
    def name(self) -> str:
        return AUTO if isinstance(self.template, Auto) else self.template.codec.name

    @property
    def codecs(self) -> list[str]:
        """The names of the codecs that the job is known to use, or likely to."""
        return [] if self.name == AUTO else [self.name] + [Grid.name] * self.may_pick_grid

    @property
    def may_pick_grid(self) -> bool:
        return self.picks_codec and bool(self.lossy_codec and self.lossy_codec.error_bound)

    @property
    def chunk_size(self) -> int:
        return self.template.chunk_size

    @property
    def filters(self) -> list[str]:
        return [] if isinstance(self.template, Auto) else [step.name for step in self.template.filters]

    @property
    def can_share_pieces(self) -> bool:
        """Whether bytes may be cut anywhere and stand for equal ones. Rounded ones and strict groups may not."""
        return not (self.lossy_codec or self.strict_codec)

    @property
    def uses_items(self) -> bool:
        return isinstance(self.template, Auto) or self.template.uses_items

    @property
    def lossy_codec(self) -> Bitpack | None:
        return None if isinstance(self.template, Auto) else lossy_codec_of(self.template)

    @property
    def strict_codec(self) -> StructuredCodec | None:
        """The codec, if it refuses data that lacks its structure."""
        return strict_codec_of(self.template)

    def bounded(self, bound: Bound) -> "Method":
        """Return the method for an array that has this bound, which may be none. A share of a range stays pending."""
        if not self.lossy_codec or bound.range_error:
            return self
        if not bound:
            return Method(self.exact_for(self.dtype), self.dtype)
        assert isinstance(self.template, Recipe)
        loss = {name: getattr(bound, name) for name in ("error_bound", "relative_error", "fill_value")}
        template = replace(self.template, codec=replace(self.template.codec, **loss))
        return replace(self, template=template, bounds=Bounds(bound))

    def arranged(self, layout: Layout, whose: str) -> Layout:
        """How an array is stored. A strict codec's groups lie along its last axis, so that one must vary fastest."""
        if not ((codec := strict_codec_of(self.template)) and layout.shape and layout.nbytes):
            return layout
        codec._check_array(layout, whose)
        return replace(layout, order="C")

    def warn_of_unused_dtype(self) -> None:
        if self.dtype and not self.uses_items:
            warn(f"{self.name} works on bytes, so the dtype has no effect on it; add --filter, or use --codec auto")

    def dtype_of(self, own: np.dtype[Any], whose: str) -> str | None:
        """Name the type of an array's items. The user's dtype must agree, but may be one that NumPy lacks."""
        item = items_of(own)
        if self.dtype is None or (item and item.name == self.dtype):
            return item.name if item else None
        is_stand_in = own.isnative and (own.kind in "iu" or (own.type is np.void and not own.fields))
        if is_stand_in and self.dtype in TYPES_THAT_NUMPY_LACKS and own.itemsize == ITEM_TYPES[self.dtype].nbytes:
            return self.dtype
        raise UsageError(f"the dtype {self.dtype} contradicts {whose}, which holds {own}")

    def for_array(
        self, own: np.dtype[Any] | None, whose: str, *, has_axes: bool = True, has_shape: bool = True
    ) -> Recipe | Auto:
        """Return the recipe for an array of the dtype `own`, which is None for a bytes-like object.

        On a GPU only `uint8` can stand for such an object, so an array of that dtype may hold any items.
        """
        if not has_axes and self.strict_codec:
            return self.aligned_for(None)
        if own is None or (own == np.uint8 and (self.dtype or isinstance(self.template, Auto))):
            is_usable = not self.lossy_codec and (self.dtype or not self.filters)
            return self.template if is_usable else self.exact_for(self.dtype)
        dtype = self.dtype_of(own, whose) if self.uses_items else None
        is_lossy = has_axes and self.lossy_codec and own.kind != "c" and takes_bound(dtype)
        return self.lossy_for(dtype, has_shape=has_shape) if is_lossy else self.aligned_for(dtype)

    def lossy_for(self, dtype: str | None, *, has_shape: bool = True) -> Recipe:
        """Return the recipe for floats that take the bound. If it `takes_tiles`, its chunk size is that of a tile.

        `has_shape` says that their shape is known and of use.
        """
        assert isinstance(self.template, Recipe)
        recipe = candidate = self.template.with_items(dtype)
        if self.picks_codec:
            candidate = replace(recipe, codec=Grid(**asdict(recipe.codec)))
        if has_shape and takes_tiles(candidate):
            return replace(candidate, chunk_size=self.given_chunk_size or TILE_NBYTES)
        return recipe

    def check_applies(self, recipes: Iterable[Recipe | Auto], what: object) -> None:
        """Refuse a bound or filters that none of the arrays takes."""
        named = [recipe for recipe in recipes if isinstance(recipe, Recipe)]
        if self.lossy_codec and not any(recipe.codec.lossy for recipe in named):
            raise UsageError(f"an error bound applies to arrays of real floats of 16 bits and more, not to {what}")
        if self.filters and not any(recipe.filters for recipe in named):
            raise UsageError(f"filters need a dtype of plain numbers, not {what}; view the data as such, or give dtype")

    def aligned_for(self, dtype: str | None) -> Recipe | Auto:
        """Return the exact recipe for bytes that begin with a whole item. Headers and the like have no dtype."""
        exact = self.exact_for(dtype)
        if not dtype and (codec := self.strict_codec):
            return Recipe.from_options(replace(codec, dtype=None, strict=False), self.chunk_size)
        return replace(exact, is_phase_known=True) if isinstance(exact, Auto) and dtype else exact

    def exact_for(self, dtype: str | None, phase: int = 0) -> Recipe | Auto:
        """Return a lossless recipe: without filters if the type is unknown, and `auto` in place of a lossy codec."""
        template = Auto(chunk_size=self.chunk_size) if self.lossy_codec else self.template
        if isinstance(template, Recipe):
            template = replace(template, filters=template.filters if dtype else ())
        return template.with_items(dtype, phase)


def items_of(dtype: np.dtype[Any]) -> ItemType | None:
    """The item type of a NumPy dtype, if it has one. A complex number counts as two floats.

    Small floats that no codec knows, such as packed FP4 and its scales, count as bytes.
    """
    item = item_type_of(np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype)
    return item or (BYTES if is_small_float(dtype) else None)


def lossy_codec_of(recipe: Recipe) -> Bitpack | None:
    return recipe.codec if isinstance(recipe.codec, Bitpack) and recipe.codec.lossy else None


def without_loss(recipe: Recipe) -> Recipe:
    """Return the exact recipe whose chunks decode in the same way."""
    if codec := lossy_codec_of(recipe):
        return replace(recipe, codec=replace(codec, error_bound=None, relative_error=None, fill_value=None))
    return recipe


def takes_tiles(recipe: Recipe | Auto) -> bool:
    """Whether it gains by the shape of each chunk, and has none of its own."""
    codec = recipe.codec if isinstance(recipe, Recipe) else None
    return isinstance(codec, Grid) and codec.shape is None and bool(codec.error_bound) and codec._item.nbytes > 2


def strict_codec_of(recipe: Recipe | Auto) -> StructuredCodec | None:
    codec = recipe.codec if isinstance(recipe, Recipe) else None
    return codec if isinstance(codec, StructuredCodec) and codec.strict else None


def explain_array(recipe: Recipe | Auto, view: View, what: str, origin: Shape = ()) -> UsageError | None:
    """After a `RefusedDataError`, return an error that says where the fault is, if it is in this array."""
    codec = strict_codec_of(recipe)
    return codec._explain_array(view, what, origin) if codec else None


def takes_bound(dtype: str | None) -> bool:
    item = ITEM_TYPES.get(dtype or "")
    return bool(item and item.is_float and item.nbytes > 1)


def _codec_with(codec: str | Codec | None, level: int | None, loss: Bounds) -> Codec:
    """Return the codec with the user's level and bound in place of its own."""
    chosen = resolve_codec(codec)
    if level is not None and level_of(chosen) is None:
        raise UsageError(f"{chosen.name} has no levels")
    if loss.given and not isinstance(chosen, Bitpack):
        raise _always_exact(chosen.name, loss)
    if loss.is_fixed:
        return replace(resolve_codec(chosen, level), **loss.shared.to_dict())
    if chosen.lossy:
        raise UsageError(f"the codec has a bound of its own, so it takes no {_flag(loss)} that differs between arrays")
    if not loss:
        raise UsageError("fill_value needs an error bound; without one, every value is kept exactly")
    pending: dict[str, Any] = {"error_bound": PENDING_BOUND}
    return replace(chosen, **pending)


def _checked_auto(
    prefer: str | None, chunk_size: int | str | None, level: int | None, filters: Filters, loss: Bounds
) -> Auto:
    if loss.given:
        raise _always_exact(AUTO, loss)
    if level is not None or resolve_filters(filters):
        raise UsageError("auto chooses levels and filters itself; steer it with --prefer, or name a codec")
    return Auto(DEFAULT_PREFERENCE if prefer is None else prefer, chunk_size)


def _always_exact(name: str, loss: Bounds) -> UsageError:
    return UsageError(f"{name} is always exact, so it takes no {_flag(loss)}; name no codec, or grid or bitpack")


def _flag(loss: Bounds) -> str:
    return "--" + loss.given[0].replace("_", "-")
