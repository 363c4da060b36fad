"""The types of numbers that codecs and filters know, by the names that people and NumPy give them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardpress.errors import UsageError


class Kind(IntEnum):
    """Mirrors Kind in item_type.cuh."""

    INTEGER = 0
    FLOAT = 1
    BFLOAT = 2


@dataclass(frozen=True)
class ItemType:
    name: str
    """How a recipe spells it."""
    nbytes: int
    kind: Kind
    mantissa_bits: int = 0
    is_big_endian: bool = False

    @property
    def is_float(self) -> bool:
        return self.kind != Kind.INTEGER

    def code(self, phase: int) -> int:
        """The first byte of a chunk."""
        return (self.nbytes.bit_length() - 1) | self.kind << 2 | self.is_big_endian << 4 | phase << 5


_LITTLE_ENDIAN = [
    *(ItemType(f"{sign}int{8 * nbytes}", nbytes, Kind.INTEGER) for nbytes in (1, 2, 4, 8) for sign in ("", "u")),
    ItemType("float8_e4m3", 1, Kind.FLOAT, 3),
    ItemType("float8_e5m2", 1, Kind.FLOAT, 2),
    ItemType("bfloat16", 2, Kind.BFLOAT, 7),
    ItemType("float16", 2, Kind.FLOAT, 10),
    ItemType("float32", 4, Kind.FLOAT, 23),
    ItemType("float64", 8, Kind.FLOAT, 52),
]
_BIG_ENDIAN = [replace(item, name=f">{item.name}", is_big_endian=True) for item in _LITTLE_ENDIAN if item.nbytes > 1]
ITEM_TYPES = {item.name: item for item in _LITTLE_ENDIAN + _BIG_ENDIAN}
BYTES = ITEM_TYPES["uint8"]

# Those of 8 bits are left to NumPy, whose "i8" and "f8" count bytes.
_SHORT_NAMES = {
    f"{short}{bits}": f"{long}{bits}"
    for short, long in {"i": "int", "u": "uint", "f": "float", "fp": "float"}.items()
    for bits in (16, 32, 64)
}
_ALIASES = _SHORT_NAMES | {"bf16": "bfloat16", "fp8": "float8_e4m3", "float8": "float8_e4m3"}
_ALIASES |= {
    f"{prefix}{bits}{flavour}": f"float8_{bits}"
    for prefix in ("", "fp8_", "float8_")
    for bits in ("e4m3", "e5m2")
    for flavour in ("", "fn", "fnuz")
}


@dataclass(frozen=True, kw_only=True)
class Typed:
    """The options of a codec or a filter that sees each chunk as items."""

    dtype: Any = None
    """Given as a name or a NumPy dtype, and kept as a name. If None, it is the array's, or else bytes."""
    phase: int = 0
    """How many bytes of each chunk come before its first whole item."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", checked_dtype(self.dtype, self.phase))

    @property
    def _item(self) -> ItemType:
        return BYTES if self.dtype is None else ITEM_TYPES[self.dtype]


def parse_item_type(dtype: object) -> ItemType:
    """Return the item type that a name or a NumPy dtype stands for."""
    found = None
    if isinstance(dtype, str):
        order, name = dtype[:1] if dtype[:1] in "<>" else "", dtype.lstrip("<>").lower()
        found = ITEM_TYPES.get(order.strip("<") + _ALIASES.get(name, name))
    if found is None and isinstance(dtype, str | type | np.dtype):
        with suppress(TypeError, ValueError, SyntaxError):
            found = item_type_of(np.dtype(dtype))
    if found is None:
        names = ", ".join(item.name for item in _LITTLE_ENDIAN)
        raise UsageError(f"unknown dtype {dtype!r}; choose from {names}, with > in front for big-endian")
    return found


def checked_dtype(dtype: object, phase: object) -> str | None:
    """Return the dtype's name, after checking that its items can have that phase. None stands for bytes."""
    item = BYTES if dtype is None else parse_item_type(dtype)
    if type(phase) is not int or not 0 <= phase < item.nbytes:
        raise UsageError(f"phase must be a whole number under the item size, {item.nbytes}, not {phase!r}")
    return None if dtype is None else item.name


def floats_of(bits: NDArray[Any], item: ItemType) -> NDArray[Any]:
    """Return the floats that have those bits. Those of 16 bits are widened to 32."""
    if item.kind == Kind.BFLOAT:
        return (bits.astype(np.uint32) << 16).view(np.float32)
    values = bits.astype(f"u{item.nbytes}", copy=False).view(f"f{item.nbytes}")
    return values.astype(np.float32) if item.nbytes == 2 else values


def round_to(item: ItemType, values: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Round the values to that type. Return their bits in it, and the values that those stand for."""
    with np.errstate(over="ignore"):
        if item.kind != Kind.BFLOAT:
            rounded = values.astype(f"f{item.nbytes}")
            return rounded.view(f"u{item.nbytes}"), rounded
        wide = values.astype(np.float32).view(np.uint32)
    bits = (wide + 0x7FFF + (wide >> 16 & 1)) >> 16
    return bits, (bits << 16).view(np.float32)


def item_type_of(dtype: np.dtype[Any]) -> ItemType | None:
    """Return a dtype's item type, or None unless it is one number. Times and truth values count as integers."""
    name = {"b": "uint8", "m": "int64", "M": "int64"}.get(dtype.kind) or _ALIASES.get(dtype.name, dtype.name)
    return ITEM_TYPES.get(f">{name}" if dtype.byteorder == ">" and dtype.itemsize > 1 else name)
