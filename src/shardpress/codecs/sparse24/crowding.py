"""Finding the first group that has too few zeros, and saying where it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import Shape, View
from shardpress.codecs.numeric.item_types import ItemType, item_type_of
from shardpress.cuda.device import Device, FillAt, HostBytes, Kernel, address_of
from shardpress.errors import UsageError
from shardpress.sizes import MIB

GROUP_ITEMS = 4
DTYPES = ("float32", "float16", "bfloat16", "float8_e4m3", "float8_e5m2", "int8", "uint8")
PATTERNS_SOURCE, PATTERN_THREADS = Path(__file__).with_name("patterns.cu"), 256
HOST_SLAB_NBYTES, GPU_SLAB_NBYTES = MIB, 64 * MIB
PRUNE_ADVICE = "shardpress.sparse24.prune makes it so, and the codec auto takes any data"

_FIND = Kernel(PATTERNS_SOURCE, "find_crowded_group", PATTERN_THREADS, PATTERN_THREADS)
_NONE_FOUND = np.iinfo(np.uint64).max


def matrix_item_of(dtype: np.dtype[Any], what: str) -> ItemType:
    item = item_type_of(dtype)
    if item is None or item.name not in DTYPES:
        raise UsageError(f"2:4 sparsity is for {', '.join(DTYPES)}, but {what} holds {dtype}")
    return item


def check_whole_groups(shape: Sequence[int], what: str, axes: int = 1) -> None:
    if len(shape) < axes or any(length % GROUP_ITEMS for length in shape[-axes:]):
        which = "last axis" if axes == 1 else "last two axes"
        raise UsageError(f"2:4 sparsity needs a multiple of 4 along the {which}, but {what} has the shape {shape}")


def magnitude_mask(item: ItemType, dtype_name: str = "") -> int:
    """The bits of which a zero has none. The fnuz types have a NaN in place of a negative zero."""
    return (1 << 8 * item.nbytes - (item.is_float and not dtype_name.endswith("fnuz"))) - 1


def first_crowded(
    device: Device, nbytes: int, fill_at: FillAt, item: ItemType, mask: int, group_items: int = GROUP_ITEMS
) -> int | None:
    """The index of the first item of the first group in which more than half the items have a bit of `mask`."""
    nbytes -= nbytes % (group_items * item.nbytes)
    slab = device.empty(min(nbytes, GPU_SLAB_NBYTES if device.runs_kernels else HOST_SLAB_NBYTES))
    for start in range(0, nbytes, max(slab.size, 1)):
        fill_at(start, part := slab[: nbytes - start])
        if device.runs_kernels:
            found = device.from_host(np.full(1, _NONE_FOUND, np.uint64))
            groups = part.size // item.nbytes // group_items
            device.launch(_FIND, groups, [address_of(part), item.nbytes, groups, group_items, mask, address_of(found)])
            group = int(device.to_host(found)[0])
        else:
            is_crowded = 2 * np.bitwise_count(filled(part, item, mask).view(f"u{group_items}")) > group_items
            group = int(is_crowded.argmax()) if is_crowded.any() else _NONE_FOUND
        if group != _NONE_FOUND:
            return start // item.nbytes + group * group_items
    return None


def crowded_group(
    view: View, item: ItemType, *, is_transposed: bool = False, origin: Shape = (), group_items: int = GROUP_ITEMS
) -> str | None:
    """Find the first crowded group along the last axis, as an index such as "[3, 8:12]".

    It is an index into the view's transpose if `is_transposed`, and into a larger array if it has an `origin` there.
    """
    with view.device.activate():
        mask = magnitude_mask(item, view.dtype.name)
        position = first_crowded(view.device, view.nbytes, view.pack, item, mask, group_items)
    if position is None:
        return None
    *outer, column = np.add(np.unravel_index(position, view.shape), origin or 0).tolist()
    index = [*map(str, outer), f"{column}:{column + group_items}"]
    return f"[{', '.join([*index[:-2], *index[:-3:-1]] if is_transposed else index)}]"


def not_sparse(what: str, group: str, way: str = "") -> UsageError:
    found = f"the group {group} has more than 2 items that are not zero"
    return UsageError(f"{what} is not 2:4 sparse{way}: {found}; {PRUNE_ADVICE}")


def filled(data: HostBytes, item: ItemType, mask: int) -> NDArray[np.bool_]:
    return np.asarray(data.view(f"u{item.nbytes}") & mask != 0)
