"""The least and the greatest of an array's floats that are data: finite, and no fill value."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.arrays.view import View
from shardpress.codecs.bitpack.loss import CUSTOMARY_FILL_VALUES
from shardpress.codecs.numeric.item_types import ItemType, floats_of, round_to
from shardpress.cuda.device import Array, Device, Kernel, address_of
from shardpress.sizes import KIB, MIB

# One fill value that is taken for data ruins a field, while a datum that is left out only tightens its bound.
LIKELY_FILL_VALUES = (
    *(*CUSTOMARY_FILL_VALUES, 999.99, 9999.99, 99999.9, 8888, 9999999, 2**31, 9e33),
    *(float(f"1e{power}") for power in range(9, 39)),
)
IGNORED_SLOTS = 128
MOST_BLOCKS, ITEMS_PER_BLOCK = 2048, 2048
CPU_STEP_NBYTES, GPU_STEP_NBYTES = 512 * KIB, 64 * MIB

_FIND = Kernel(Path(__file__).with_suffix(".cu"), "find_extremes", threads=256)


class Extremes(NamedTuple):
    """The least and the greatest of some values. The default stands for no values at all."""

    least: float = math.inf
    greatest: float = -math.inf

    @staticmethod
    def joined(parts: Iterable["Extremes"]) -> "Extremes":
        least, greatest = zip(Extremes(), *parts, strict=True)
        return Extremes(min(least), max(greatest))


def extremes_of(view: View, item: ItemType, fill_value: float | None) -> Extremes:
    """Read the floats once, on their device, which must be active. On a GPU it waits for the current stream."""
    device, ignored = view.device, _ignored_bits(item, fill_value)
    if device.runs_kernels:
        return Extremes.joined(_on_gpu(device, data, item, ignored) for data in _steps(view, item))
    fill_values = set(floats_of(ignored, item).tolist())
    return Extremes.joined(_on_cpu(data, item, fill_values) for data in _steps(view, item))


def _steps(view: View, item: ItemType) -> Iterator[Array]:
    """Yield the bytes as aligned runs. Those that do not lie so pass through one small buffer."""
    view, is_gpu = view.walked_in(view.order), view.device.runs_kernels
    step = GPU_STEP_NBYTES if is_gpu else CPU_STEP_NBYTES
    if view.nbytes and view.is_packed("C") and not view.address % item.nbytes:
        data, step = view.flat_bytes(), view.nbytes if is_gpu else step
        yield from (data[start : start + step] for start in range(0, view.nbytes, step))
        return
    buffer = view.device.empty(min(step, view.nbytes))
    for start in range(0, view.nbytes, step):
        view.pack(start, part := buffer[: view.nbytes - start])
        yield part


def _on_gpu(device: Device, data: Array, item: ItemType, ignored: NDArray[np.uint64]) -> Extremes:
    count = data.size // item.nbytes
    blocks = min(-(-count // ITEMS_PER_BLOCK), MOST_BLOCKS)
    table, found = device.from_host(ignored), device.empty(16 * blocks)
    items = [address_of(data), count, item.nbytes, int(item.is_big_endian), _infinity_of(item)]
    device.launch(_FIND, blocks, [*items, address_of(table), blocks, address_of(found)])
    least, greatest = device.to_host(found).view(np.int64).reshape(-1, 2).T
    ranks = np.array([least.min(), greatest.max()])
    return Extremes(*np.copysign(floats_of(np.abs(ranks), item).astype(np.float64), ranks).tolist())


def _on_cpu(data: Array, item: ItemType, fill_values: set[float]) -> Extremes:
    """Find the extremes.

    A fill value matters only while it is an extreme, so those are dropped until neither is one.
    """
    values = floats_of(data.view(f"{'>' if item.is_big_endian else '<'}u{item.nbytes}"), item)
    with np.errstate(invalid="ignore"):
        while values.size:
            found = Extremes(float(values.min()), float(values.max()))
            if not all(map(math.isfinite, found)):
                values = values[np.isfinite(values)]
            elif fills := [value for value in found if abs(value) in fill_values]:
                values = values[values != fills[0]]
            else:
                return found
    return Extremes()


def _infinity_of(item: ItemType) -> int:
    return int(round_to(item, np.array([math.inf]))[0][0])


@lru_cache(64)
def _ignored_bits(item: ItemType, fill_value: float | None) -> NDArray[np.uint64]:
    """List the fill values' magnitudes, rising, and padded with infinity. One may have been widened from float32."""
    own = [] if fill_value is None else [abs(fill_value)]
    values = np.array([*LIKELY_FILL_VALUES, *own, np.finfo(np.float32).max], np.float64)
    with np.errstate(over="ignore"):
        bits, _ = round_to(item, np.append(values, values.astype(np.float32)))
    listed = sorted({*bits.tolist(), _infinity_of(item) - 1})
    return np.array(listed + [_infinity_of(item)] * (IGNORED_SLOTS - len(listed)), np.uint64)
