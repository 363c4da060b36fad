"""A strided array as plain bytes, so that any dtype can be copied on any device."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardpress.cuda.device import Array, Device, address_of

BYTE = np.dtype(np.uint8)
WIDEST_WORD_NBYTES = 8

Shape = tuple[int, ...]
Box = tuple[range, ...]
"""The indices along each axis."""


@dataclass(frozen=True, eq=False)
class View:
    device: Device
    memory: Array
    """Flat bytes that cover every item, and keep their owner alive."""
    offset: int
    shape: Shape
    strides: Shape
    """In bytes, like the offset."""
    dtype: np.dtype[Any]
    is_writable: bool = True
    library: str | None = None
    """The one to give it back in, unless that is NumPy or CuPy."""

    @classmethod
    def packed(cls, device: Device, memory: Array, shape: Shape, dtype: np.dtype[Any], order: str = "C") -> View:
        return cls(device, memory, 0, shape, packed_strides(shape, dtype.itemsize, order), dtype)

    @classmethod
    def borrowed(
        cls, device: Device, owner: object, address: int, shape: Shape, strides: Shape, dtype: Any, is_writable: bool
    ) -> View:
        """A view of another library's memory, which lasts as long as `owner`. The first item lies at `address`."""
        if 0 in shape:
            with device.activate():
                return cls(device, device.empty(0), 0, shape, strides, dtype, is_writable)
        spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        before = -sum(span for span in spans if span < 0)
        memory = device.borrow(address - before, sum(map(abs, spans)) + dtype.itemsize, owner)
        return cls(device, memory, before, shape, strides, dtype, is_writable)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def address(self) -> int:
        """The address of the first item."""
        return address_of(self.memory) + self.offset

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for views that have the same items at the same addresses. Empty views have none in common."""
        strides = tuple(stride for stride, length in zip(self.strides, self.shape, strict=True) if length > 1)
        return self.device, self.address if self.nbytes else id(self), self.shape, strides, self.dtype

    @property
    def order(self) -> str:
        """The one in which it is read fastest."""
        return "F" if not self.is_packed("C") and self.is_packed("F") else "C"

    @property
    def may_overlap_itself(self) -> bool:
        """Whether two indices may lead to the same bytes, as in a broadcast array."""
        span = self.dtype.itemsize
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride < span:
                return 0 not in self.shape
            span += (length - 1) * stride
        return False

    def is_packed(self, order: str) -> bool:
        strides = packed_strides(self.shape, self.dtype.itemsize, order)
        axes = zip(self.shape, self.strides, strides, strict=True)
        return strides == self.strides or 0 in self.shape or all(size == 1 or own == its for size, own, its in axes)

    def part(self, box: Sequence[range]) -> View:
        axes = list(zip(box, self.strides, strict=True))
        offset = self.offset + sum(indices.start * stride for indices, stride in axes)
        strides = tuple(indices.step * stride for indices, stride in axes)
        return replace(self, offset=offset, shape=shape_of(box), strides=strides)

    def swapped(self) -> View:
        """Return the view with its last two axes exchanged."""
        return replace(self, shape=swapped_axes(self.shape), strides=swapped_axes(self.strides))

    def walked_in(self, order: str) -> View:
        """Return a view whose items in C order are this one's in `order`."""
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1]) if order == "F" else self

    def as_array(self) -> Array:
        """NumPy's or CuPy's, in the same memory."""
        return self.device.array_in(self.memory, self.offset, self.shape, self.strides, self.dtype)

    def as_bytes(self) -> View:
        """Return a view of bytes, which has one more axis for the bytes of each item."""
        return replace(self, shape=(*self.shape, self.dtype.itemsize), strides=(*self.strides, 1), dtype=BYTE)

    def pack(self, start: int, buffer: Array) -> None:
        """Fill `buffer` with the bytes from `start` on, in C order. It need not hold whole items."""
        if self.is_packed("C"):
            self.device.copy(buffer, self.memory[self.offset + start :])
            return
        for own, buffered in self._pairs(start, buffer):
            copy(buffered, own)

    def unpack(self, start: int, buffer: Array) -> None:
        if self.is_packed("C"):
            self.device.copy(self.memory[self.offset + start : self.offset + self.nbytes], buffer)
            return
        for own, buffered in self._pairs(start, buffer):
            copy(own, buffered)

    def flat_bytes(self) -> Array:
        """Return the items' bytes in C order. They are copied only if they do not already lie so."""
        if self.is_packed("C"):
            return self.memory[self.offset : self.offset + self.nbytes]
        self.pack(0, flat := self.device.empty(self.nbytes))
        return flat

    def _pairs(self, start: int, buffer: Array) -> Iterator[tuple[View, View]]:
        own = self.as_bytes()
        for position, box in boxes(own.shape, start, start + buffer.size):
            part = own.part(box)
            yield part, View.packed(self.device, buffer[position - start :], part.shape, BYTE)


def shape_of(box: Sequence[range]) -> Shape:
    return tuple(map(len, box))


def slices_of(box: Box) -> tuple[slice, ...]:
    return tuple(slice(axis.start, axis.stop) for axis in box)


def swapped_axes(values: Shape) -> Shape:
    return (*values[:-2], *reversed(values[-2:]))


def whole(shape: Shape) -> Box:
    return tuple(map(range, shape))


def packed_strides(shape: Shape, item_nbytes: int, order: str = "C") -> Shape:
    if order == "F":
        return packed_strides(shape[::-1], item_nbytes)[::-1]
    strides = []
    for length in reversed(shape):
        strides.append(item_nbytes)
        item_nbytes *= length or 1
    return tuple(reversed(strides))


def boxes(shape: Shape, start: int, stop: int) -> Iterator[tuple[int, Box]]:
    """The items from `start` to `stop` in C order, as at most two boxes for each axis, and where each one starts."""
    steps = packed_strides(shape, 1)
    while start < stop:
        axis = next(axis for axis, step in enumerate(steps) if not start % step and start + step <= stop)
        *outer, first = (start // step % length for step, length in zip(steps[: axis + 1], shape, strict=False))
        count = min((stop - start) // steps[axis], shape[axis] - first)
        outer_indices = (range(index, index + 1) for index in outer)
        yield start, (*outer_indices, range(first, first + count), *map(range, shape[axis + 1 :]))
        start += count * steps[axis]


def copy(target: View, source: View) -> None:
    """Between views of one shape and item size, on one device and its current stream."""
    if not source.nbytes:
        return
    device, views = target.device, (target, source)
    *outer, (length, *strides) = _merged_axes(target, source)
    if strides != [1, 1]:
        outer, length = [*outer, (length, *strides)], 1
    if not outer:
        device.copy(*(view.memory[view.offset : view.offset + length] for view in views))
        return
    addresses = target.address, source.address
    width = math.gcd(WIDEST_WORD_NBYTES, length, *addresses, *(stride for axis in outer for stride in axis[1:]))
    shape, *both_strides = zip(*outer, (length // width, width, width), strict=True)
    target_words, source_words = (
        device.array_in(view.memory, view.offset, shape, strides, np.dtype(f"u{width}"))
        for view, strides in zip(views, both_strides, strict=True)
    )
    target_words[...] = source_words


def _merged_axes(target: View, source: View) -> list[tuple[int, ...]]:
    """The length and both strides of as few axes as describe the bytes, outermost first."""
    merged: list[tuple[int, ...]] = []
    axes = zip(source.shape, target.strides, source.strides, strict=True)
    for length, *strides in (*axes, (source.dtype.itemsize, 1, 1)):
        if merged and merged[-1][1:] == tuple(length * stride for stride in strides):
            merged[-1] = (merged[-1][0] * length, *strides)
        elif length > 1:
            merged.append((length, *strides))
    return merged or [(1, 1, 1)]
