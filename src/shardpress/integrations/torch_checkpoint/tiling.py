"""Checking that a tensor's shards hold each of its items exactly once."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

from shardpress.arrays.view import Shape
from shardpress.errors import UnsupportedError

MAX_CUT_AXES = 8  # the work doubles with each


def tile(shape: Shape, shards: Iterable[tuple[Shape, Shape]]) -> bool:
    """Tell whether shards, each given as its offsets and its sizes, fill a shape with no gap and no overlap.

    The number of shards over an item changes only at their corners, so it is 1 everywhere if all corners but the
    origin cancel out. That takes linear time, where comparing the shards of many ranks in pairs would not.
    """
    corners = Counter[Shape]()
    for offsets, sizes in shards:
        if not len(offsets) == len(sizes) == len(shape):
            return False
        axes = []
        for start, size, length in zip(offsets, sizes, shape, strict=True):
            if not 0 <= start < start + size <= length:
                return False
            axes.append({start: 1, start + size: -1} if start + size < length else {start: 1})
        if sum(map(len, axes)) - len(axes) > MAX_CUT_AXES:
            raise UnsupportedError(f"a tensor is sharded along more than {MAX_CUT_AXES} axes")
        for corner in itertools.product(*axes):
            corners[corner] += math.prod(map(dict.__getitem__, axes, corner))
    return {corner: count for corner, count in corners.items() if count} == {(0,) * len(shape): 1}
