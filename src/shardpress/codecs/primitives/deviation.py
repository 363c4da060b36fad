"""Checking on a GPU that an array is within a bound of its original. CuPy would take half a minute to compile that."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardpress.arrays.view import View
from shardpress.cuda.device import Kernel, address_of

THREADS, WARPS, LOADS, MOST_BLOCKS = 256, 8, 4, 1024
FILL_SLOTS = 2

_FIND = Kernel(Path(__file__).with_suffix(".cu"), "find_deviation", THREADS)


def deviation(before: View, after: View, bound: float, share: float, fill_values: Sequence[float]) -> float | None:
    """Return the largest error, or None if any item may be wrong. The device must be active, and is waited for.

    An item must keep its bits, or be a finite float that moves by at most `bound` plus `share` of its magnitude, and
    neither is nor becomes a fill value.
    """
    if before.dtype != after.dtype or len(fill_values) > FILL_SLOTS:
        return None
    device, both = before.device, (before.flat_bytes(), after.flat_bytes())
    addresses = list(map(address_of, both))
    if before.dtype in (np.float32, np.float64) and (bound or share):
        item_nbytes = before.dtype.itemsize
    else:
        item_nbytes, bound, share = 8 if math.gcd(before.nbytes, *addresses) % 8 == 0 else 1, -1.0, 0.0
    count = before.nbytes // item_nbytes
    blocks = min(-(-count // (THREADS * LOADS)), MOST_BLOCKS)
    limits = np.array([bound, share, *fill_values, *[math.nan] * (FILL_SLOTS - len(fill_values))]).view(np.uint64)
    found = device.empty(8 * WARPS * blocks)
    device.launch(_FIND, blocks, [*addresses, count, item_nbytes, *limits.tolist(), blocks, address_of(found)])
    largest = float(device.to_host(found).view(np.float64).max(initial=0))
    return largest if math.isfinite(largest) else None
