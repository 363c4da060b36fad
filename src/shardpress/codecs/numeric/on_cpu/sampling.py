"""A few items from all over a chunk."""

from shardpress.codecs.jit import jit_inner
from shardpress.codecs.numeric.on_cpu.items import Item, in_byte_order, load_number
from shardpress.codecs.numeric.on_cpu.machine import ZERO, Words, trailing_zeros
from shardpress.cuda.device import HostBytes

SAMPLE_LENGTH = 256
SCATTER = 0x9E3779B1


@jit_inner
def sample_index(number: int, count: int) -> int:
    """One from each of equal parts, but not at an even stride, which might beat with a period in the data."""
    jitter = (number * number * SCATTER & 0xFFFFFFFF) * count >> 32
    return (number * count + jitter) // SAMPLE_LENGTH


@jit_inner
def take_sample(item: Item, content: HostBytes, sample: Words) -> None:
    count = content.size // item.nbytes
    for number in range(SAMPLE_LENGTH):
        position = sample_index(number, count) * item.nbytes
        sample[number] = in_byte_order(load_number(content, position, item.nbytes), item)


@jit_inner
def unused_low_bits(item: Item, sample: Words) -> int:
    """Floats that were once narrower, or are whole numbers, have many."""
    merged = ZERO
    for number in range(SAMPLE_LENGTH):
        merged |= sample[number]
    return min(trailing_zeros(merged), item.bits - 2)
