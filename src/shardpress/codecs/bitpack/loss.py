"""What a lossy encoder may do to a float, worked out once for both back ends."""

import functools
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.numeric.item_types import ItemType, round_to
from shardpress.errors import UsageError

# They are kept with either sign, and so is the type's largest number.
CUSTOMARY_FILL_VALUES = (
    *(99, 999, 9999, 99999, 999999, 32767, 32768, 99.9, 99.99, 999.9, 9999.9),
    *(9.99e8, 1e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, 9.969209968386869e36),
)
FILL_SLOT_BITS = 5
# A short step has exact multiples, so that rounding seldom pushes a value past the bound.
STEP_BITS = 8


@dataclass(frozen=True)
class Loss:
    """How floats are rounded before they are packed. With neither a step nor dropped bits, nothing is lost."""

    step: float = 0.0
    """Values become multiples of it. It and `bound` are exact in `float32`, unless the items are `float64`."""
    bound: float = 0.0
    dropped_bits: int = 0
    """How many low bits of a normal number's mantissa are rounded away."""
    kept: tuple[int, ...] = ()
    """The bits of the fill values, without their signs."""
    item_nbytes: int = 0
    avoided: float = math.nan
    """The user's fill value, as the type holds it. No other value may become it, and so pass for missing."""

    @functools.cached_property
    def kernel_arguments(self) -> tuple[int, ...]:
        """Mirrors Loss in loss.cuh."""
        multiplier, slots = _perfect_hash({_fill_key(bits, self.item_nbytes) for bits in self.kept})
        return (*self._numbers, multiplier, *slots.view(np.uint64).tolist())

    @property
    def cpu_options(self) -> list[int]:
        """Mirrors Loss in numeric/on_cpu/loss.h."""
        return [*self._numbers, len(self.kept), *self.kept]

    @property
    def _numbers(self) -> list[int]:
        floats = np.array([self.step, self.bound, self.avoided], np.float64)
        return [*floats.view(np.uint64).tolist(), self.dropped_bits]


def checked_bound(value: object, name: str) -> float | None:
    if value is None:
        return None
    limit, wanted = (1, "above 0 and under 1") if name == "relative_error" else (math.inf, "positive and finite")
    if not 0 < (bound := _as_float(value)) < limit:
        raise UsageError(f"{name} must be a number that is {wanted}, not {value!r}")
    return bound


def checked_fill_value(value: object) -> float | None:
    if value is not None and not math.isfinite(_as_float(value)):
        raise UsageError(f"fill_value must be a finite number, not {value!r}; NaN and infinities are always kept")
    return None if value is None else _as_float(value)


@functools.lru_cache(maxsize=256)
def loss_for(item: ItemType, error_bound: float | None, relative_error: float | None, fill: float | None) -> Loss:
    avoided = math.nan if fill is None else float(round_to(item, np.array([fill]))[1][0])
    if error_bound is not None:
        step, bound = _step_and_bound(error_bound, np.float64 if item.nbytes == 8 else np.float32)
        return Loss(step, bound, 0, _kept_bits(item, fill), item.nbytes, avoided)
    if relative_error is not None:
        # Rounding to k bits after the point moves a value by at most 2^-(k+1) of itself.
        dropped_bits = max(item.mantissa_bits + math.frexp(relative_error)[1], 0)
        return Loss(0.0, 0.0, dropped_bits, _kept_bits(item, fill), item.nbytes, avoided)
    return Loss()


def _as_float(value: object) -> float:
    """Return the value as a float, or NaN if it is no number."""
    try:
        return float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        return math.nan


def _step_and_bound(error_bound: float, working: type[np.floating[Any]]) -> tuple[float, float]:
    """Round the step and the bound down. Both are 0 if the step or its inverse would be denormal."""
    limits = np.finfo(working)
    smallest = float(limits.smallest_normal)
    bound = min(error_bound, 0.5 / smallest)
    if bound < smallest:
        return 0.0, 0.0
    return _round_down(2 * bound, STEP_BITS), _round_down(bound, limits.nmant + 1)


def _round_down(value: float, bits: int) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(math.floor(math.ldexp(fraction, bits)), exponent - bits)


def _kept_bits(item: ItemType, fill: float | None) -> tuple[int, ...]:
    """Return the bit patterns of the fill values, which must stay exact.

    In 16 bits, a customary value that rounds would be an everyday number, such as 100, unless it is huge.
    """
    values = np.array([*CUSTOMARY_FILL_VALUES, abs(fill or 0)], np.float64)
    bits, rounded = round_to(item, values)
    is_kept = np.isfinite(rounded) & ((item.nbytes > 2) | (rounded == values) | (values > 1e6))
    is_kept[-1] = bool(fill)  # zero is always exact
    infinity = (1 << 8 * item.nbytes - 1) - (1 << item.mantissa_bits)
    return tuple(sorted({*bits[is_kept].tolist(), infinity - 1}))


def _fill_key(bits: int, item_nbytes: int) -> int:
    """Mirrors fill_key in loss.cuh. Another value with the same key is merely kept exactly too."""
    unsigned = bits << 64 - 8 * item_nbytes + 1
    return (unsigned >> 32 ^ unsigned) & 0xFFFFFFFF


def _perfect_hash(keys: set[int]) -> tuple[int, NDArray[np.uint32]]:
    """A multiplier that sends the keys to slots of their own, one slot for each lane of a warp, and those slots."""
    table = np.full(1 << FILL_SLOT_BITS, max(keys, default=0), np.uint32)
    ordered, rng = np.array(sorted(keys), np.uint32), np.random.default_rng(0)
    while True:
        multipliers = rng.integers(1 << 32, size=(1 << 12, 1), dtype=np.uint32)
        slots = multipliers * ordered >> 32 - FILL_SLOT_BITS
        if (fits := np.diff(np.sort(slots)).all(axis=1)).any():
            table[slots[fits.argmax()]] = ordered
            return int(multipliers[fits.argmax(), 0]), table
