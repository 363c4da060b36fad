"""What untyped bytes might hold, from a few statistics. A guess only picks the trials, so a wrong one costs only ratio.

Each step works on all offsets at once, because every NumPy call lets go of the GIL and must queue for it again.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.numeric.item_types import ITEM_TYPES, ItemType
from shardpress.codecs.numeric.structured import WINDOW_NBYTES
from shardpress.codecs.registry import structure_in
from shardpress.cuda.device import HostBytes
from shardpress.engine.auto.sampling import spread

INTEGERS = ("int16", "int32", "int64")
FLOATS = {2: "bfloat16", 4: "float32", 8: "float64"}  # float16 passes for bfloat16, and the codecs treat them alike
BYTE_ORDERS = ("<", ">")
WIDEST = 8
WINDOWS = 32
STRUCTURED_TYPES = ("float32", "bfloat16", "float8_e4m3")  # each stands for all of its size
TEXT_BYTES = bytes([*b"\t\n\f\r\x1b", *range(32, 256)])
LIKELY_EXPONENTS = range(-64, 32)
MIN_FLOAT_SHARE = 0.65  # the rest may be fill values, or another array
MIN_FLOAT_CONTRAST = 0.3  # over the share at the worst phase, since digits look like floats at all of them
MIN_INTEGER_CONTRAST = 0.02
MIN_PHASE_GAIN = 0.1  # bits for each byte
STEP_BITS = 3  # for the sign and the width of a difference
TRAILING_ZERO_WORTH = 1.1  # over a bit, because floats of little precision have zeros at their low end


class Items(NamedTuple):
    type: ItemType
    phase: int


class Screen:
    def __init__(self, sample: HostBytes) -> None:
        starts = [window * WINDOW_NBYTES for window in spread(sample.size // WINDOW_NBYTES, WINDOWS)]
        self._bytes = b"".join(sample.data[start : start + WINDOW_NBYTES] for start in starts)

    def likely_items(self) -> list[Items]:
        """The best reading as floats and the best as integers, if one stands out. None does in text or noise."""
        if not self._bytes.translate(None, TEXT_BYTES):
            return []
        readings = [self._at_every_offset(ITEM_TYPES[name].nbytes) for name in INTEGERS]
        as_floats = {name: _bits_as_floats(items, name) for name, items in zip(FLOATS.values(), readings, strict=True)}
        as_integers = {name: _bits_of_steps(items) for name, items in zip(INTEGERS, readings, strict=True)}
        floats, integers = _cheapest(as_floats), _cheapest(as_integers)
        bits = as_integers[integers.type.name.lstrip(">")][int(integers.type.is_big_endian)]
        stands_out = {
            floats: any(np.isfinite(table).any() for table in as_floats.values()),
            integers: bits.min() < (1 - MIN_INTEGER_CONTRAST) * bits.max(),
        }
        return [items for items in stands_out if stands_out[items]]

    def better_phase(self, declared: Items) -> list[Items]:
        """The same items at another phase, if that stands out: a header may come before them."""
        item = declared.type
        if item.nbytes == 1 or not self._bytes:
            return []
        readings = self._at_every_offset(item.nbytes)
        table = _bits_as_floats(readings, FLOATS[item.nbytes]) if item.is_float else _bits_of_steps(readings)
        bits = table[int(item.is_big_endian)]
        is_better = bits.min() < bits[declared.phase] - MIN_PHASE_GAIN
        return [Items(item, int(bits.argmin()))] if is_better else []

    def structures(self, declared: Items | None) -> list[tuple[str, Items]]:
        """The name of a structured codec that recognises the sample, if there is one, and the items that it sees."""
        readings = [declared] if declared else [Items(ITEM_TYPES[name], 0) for name in STRUCTURED_TYPES]
        return [(name, items) for items in readings if (name := structure_in(self._bytes, items.type))][:1]

    def share_left_by_byte_models(self) -> float:
        """The entropy of the bytes or of their differences, whichever is less, as a share of their size."""
        data = np.frombuffer(self._bytes, np.uint8)
        return min(_entropy(data), _entropy(data[1:] - data[:-1])) / 8 if data.size else 1.0

    def _at_every_offset(self, nbytes: int) -> NDArray[Any]:
        """Read an integer of `nbytes` at each byte. The axes are the byte order, the window and the offset."""
        shape, strides = (len(self._bytes) // WINDOW_NBYTES, WINDOW_NBYTES - nbytes), (WINDOW_NBYTES, 1)
        views: list[NDArray[Any]] = [
            np.ndarray(shape, f"{order}i{nbytes}", self._bytes, strides=strides) for order in BYTE_ORDERS
        ]
        return np.array(views, f"i{nbytes}")


def _mean_by_phase(values: NDArray[Any], nbytes: int) -> NDArray[Any]:
    """Average the values for each byte order and each phase."""
    rows = values.reshape(len(BYTE_ORDERS), -1, nbytes)
    return np.asarray(np.einsum("orp->op", rows, dtype=np.int32, casting="unsafe") / rows.shape[1])


def _bit_lengths(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.frexp(values.astype(np.float32))[1])


def _bits_of_steps(items: NDArray[Any]) -> NDArray[Any]:
    """Estimate the bits a byte that the differences between neighbours take, for each byte order and phase."""
    nbytes = items.itemsize
    steps = items[..., nbytes:] - items[..., :-nbytes]
    return np.asarray(_mean_by_phase(_bit_lengths(steps) + STEP_BITS * (steps != 0), nbytes) / nbytes)


def _bits_as_floats(items: NDArray[Any], name: str) -> NDArray[Any]:
    """Estimate the bits a byte if the items are floats. It is infinite where the exponents are unlikely."""
    nbytes, mantissa_bits = items.itemsize, ITEM_TYPES[name].mantissa_bits
    largest = (1 << 8 * nbytes - 1) - 1
    bias = largest >> mantissa_bits + 1
    low, high = ((bias + exponent) << mantissa_bits for exponent in (LIKELY_EXPONENTS.start, LIKELY_EXPONENTS.stop))
    magnitudes = items & largest
    not_zero = _mean_by_phase(magnitudes != 0, nbytes)
    shares = _mean_by_phase((magnitudes >= low) & (magnitudes < high), nbytes) / np.where(not_zero, not_zero, 1)
    is_likely = shares >= max(MIN_FLOAT_SHARE, shares.min() + MIN_FLOAT_CONTRAST)
    if not is_likely.any():
        return np.full(shares.shape, np.inf)

    earlier, later = magnitudes[..., :-nbytes], magnitudes[..., nbytes:]
    either = (earlier | later) * (earlier != later)
    trailing_zeros = _mean_by_phase(_bit_lengths(either & -either), nbytes) / nbytes
    return np.where(is_likely, _bits_of_steps(magnitudes) - TRAILING_ZERO_WORTH * trailing_zeros, np.inf)


def _cheapest(bits: dict[str, NDArray[Any]]) -> Items:
    name = min(bits, key=lambda name: bits[name].min())
    order, phase = divmod(int(bits[name].argmin()), bits[name].shape[1])
    return Items(ITEM_TYPES[BYTE_ORDERS[order].strip("<") + name], phase)


def _entropy(data: HostBytes) -> float:
    counts = np.bincount(data)
    shares = counts[counts > 0] / data.size
    return float(-(shares * np.log2(shares)).sum())
