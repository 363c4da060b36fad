"""Copying a table of strided boxes between two buffers on one device. On a GPU that is one launch."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.cuda.device import Array, Device, Kernel, address_of
from shardpress.sizes import KIB

AXES = 4
ITEM_NBYTES = (4, 8)
BLOCK_NBYTES = 64 * KIB  # of a box, for each thread block
SIDE = np.dtype([("offset", np.int64), ("strides", np.int64, AXES)])
BOX = np.dtype([("lengths", np.int64, AXES), ("sides", SIDE, 2)])
"""Its lengths count items, and none is 0. Where it lies in each of the two buffers is counted in bytes."""

_COPY = Kernel(Path(__file__).with_suffix(".cu"), "copy_boxes", threads=256)


def copy_boxes(
    device: Device, boxes: NDArray[Any], item_nbytes: int, buffers: tuple[Array, Array], source_side: int
) -> None:
    """Copy from the buffer `source_side` to the other. The caller vouches that the boxes lie within both."""
    if not len(boxes):
        return
    source, target = source_side, 1 - source_side
    if device.runs_kernels:
        blocks = -(-int(boxes["lengths"].prod(axis=1).max()) * item_nbytes // BLOCK_NBYTES)
        table, addresses = device.from_host(boxes.view(np.int64)), map(address_of, (buffers[source], buffers[target]))
        device.launch(_COPY, len(boxes) * blocks, [address_of(table), blocks, item_nbytes, source, *addresses])
        return
    sides, item = boxes["sides"], np.dtype(f"u{item_nbytes}")
    columns = boxes["lengths"].tolist(), sides["offset"].tolist(), sides["strides"].tolist()
    for shape, offsets, strides in zip(*columns, strict=True):
        places = [device.array_in(buffers[side], offsets[side], shape, strides[side], item) for side in (0, 1)]
        places[target][...] = places[source]
