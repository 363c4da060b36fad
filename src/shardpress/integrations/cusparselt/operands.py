"""Bringing arrays of any strides into the packed, aligned memory that cuSPARSELt reads and writes."""

import math
from typing import Any

import numpy as np

from shardpress.arrays.view import Shape, View, copy, swapped_axes
from shardpress.cuda.device import Device

ALIGNMENT = 16


def swapped_shape(shape: Shape, swaps: bool = True) -> Shape:
    return swapped_axes(shape) if swaps else shape


def swapped(view: View, swaps: bool = True) -> View:
    return view.swapped() if swaps else view


def is_ready(view: View) -> bool:
    return view.is_packed("C") and not view.address % ALIGNMENT


def overlap(first: View, second: View) -> bool:
    """Whether two packed views share memory."""
    return -second.nbytes < second.address - first.address < first.nbytes


def empty(device: Device, shape: Shape, dtype: np.dtype[Any]) -> View:
    return View.packed(device, device.empty(math.prod(shape) * dtype.itemsize), shape, dtype)


def ready(view: View) -> View:
    """Return the view if the library can read it where it lies, and else a packed copy."""
    if is_ready(view):
        return view
    packed = empty(view.device, view.shape, view.dtype)
    copy(packed, view)
    return packed
