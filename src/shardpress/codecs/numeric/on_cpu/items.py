"""Between bytes in memory and items' values."""

from typing import NamedTuple

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.item_types import Kind
from shardpress.codecs.numeric.on_cpu.machine import (
    ALL_ONES,
    Words,
    i64,
    load16,
    load32,
    load64,
    store16,
    store32,
    store64,
    swap_bytes,
    u64,
)
from shardpress.cuda.device import HostBytes

INTEGER, BFLOAT = int(Kind.INTEGER), int(Kind.BFLOAT)
UINT32_CODE = 2


class Item(NamedTuple):
    nbytes: int
    bits: int
    mask: int
    kind: int
    is_big_endian: bool
    phase: int


@jit_inner
def item_of(code: int) -> Item:
    """The inverse of `ItemType.code`."""
    nbytes = 1 << (code & 3)
    return Item(nbytes, 8 * nbytes, ALL_ONES >> 64 - 8 * nbytes, code >> 2 & 3, code & 16 != 0, code >> 5)


@jit_inner
def signed(value: int, bits: int) -> int:
    return i64(value << 64 - bits) >> 64 - bits


@jit_inner
def in_byte_order(value: int, item: Item) -> int:
    """From an item's bytes, read as a little-endian number, to its value; or back."""
    return swap_bytes(value) >> 64 - item.bits if item.is_big_endian else value


@jit_inner
def load_number(data: HostBytes, position: int, nbytes: int) -> int:
    if nbytes == 8:
        return load64(data, position)
    if nbytes == 4:
        return u64(load32(data, position))
    return u64(load16(data, position)) if nbytes == 2 else u64(data[u64(position)])


@jit_inner
def store_number(data: HostBytes, position: int, nbytes: int, value: int) -> None:
    if nbytes == 8:
        store64(data, position, value)
    elif nbytes == 4:
        store32(data, position, value)
    elif nbytes == 2:
        store16(data, position, value)
    else:
        data[u64(position)] = value


@jit_inner
def load_items(data: HostBytes, first: int, count: int, item: Item, values: Words) -> None:
    """A loop for each width, since only a constant stride is vectorised."""
    if item.nbytes == 8:
        for i in range(count):
            values[i] = load64(data, 8 * (first + i))
    elif item.nbytes == 4:
        for i in range(count):
            values[i] = load32(data, 4 * (first + i))
    elif item.nbytes == 2:
        for i in range(count):
            values[i] = load16(data, 2 * (first + i))
    else:
        for i in range(count):
            values[i] = data[u64(first + i)]
    if item.is_big_endian:
        swap_items(values, count, item)


@jit_inner
def swap_items(values: Words, count: int, item: Item) -> None:
    for i in range(count):
        values[i] = swap_bytes(values[i]) >> 64 - item.bits


@jit_inner
def store_numbers(data: HostBytes, first: int, count: int, nbytes: int, values: Words) -> None:
    if nbytes == 8:
        for i in range(count):
            store64(data, 8 * (first + i), values[i])
    elif nbytes == 4:
        for i in range(count):
            store32(data, 4 * (first + i), values[i])
    elif nbytes == 2:
        for i in range(count):
            store16(data, 2 * (first + i), values[i])
    else:
        for i in range(count):
            data[u64(first + i)] = values[i]
