"""The entry that names one of our codecs in an array's metadata, and the encoders that follow from it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from shardpress.arrays.view import Shape
from shardpress.codecs.codec import Codec
from shardpress.codecs.grid import MAX_AXES, Grid
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.numeric.item_types import ItemType, item_type_of
from shardpress.codecs.numeric.structured import StructuredCodec
from shardpress.codecs.registry import CODECS, get_codec
from shardpress.errors import UnsupportedError, UsageError

PREFIX = "shardpress."
GRID, BITPACK = LOSSY_CODECS = ("grid", "bitpack")
NUMBER_CODECS = tuple(name for name, kind in CODECS.items() if issubclass(kind, NumericCodec))
FIXED, PREDICTED = "fixed", "predicted"
CODEC_OPTIONS = ("error_bound", "relative_error", "fill_value", "level")


@dataclass(frozen=True)
class Settings:
    name: str
    error_bound: float | None = None
    relative_error: float | None = None
    fill_value: float | None = None
    level: int | None = None
    rounding: str = FIXED
    """`FIXED` rounds each value by itself, so that rounding it again changes nothing. `PREDICTED` rounds its distance
    from what its neighbours predict. That is denser, but a second rounding would move the value again."""

    def __post_init__(self) -> None:
        codec = get_codec(self.name, **self._options)
        for option in self._options:  # as plain numbers, for JSON
            object.__setattr__(self, option, getattr(codec, option))
        if self.rounding not in (FIXED, PREDICTED):
            raise UsageError(f"rounding must be {FIXED!r} or {PREDICTED!r}, not {self.rounding!r}")
        if self.rounding == PREDICTED and not (self.name == GRID and self.error_bound):
            raise UsageError(f"only {GRID} with an error_bound has {PREDICTED} rounding")

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        name, given = entry["name"].removeprefix(PREFIX), entry.get("configuration", {})
        if not isinstance(given, Mapping):
            raise UsageError(f"the configuration of {entry['name']} must be a mapping, not {given!r}")
        options = dict(given)
        version = options.pop("version", CODECS[name].format_version)
        if type(version) is not int or not 1 <= version <= CODECS[name].format_version:
            raise UnsupportedError(
                f"version {version!r} of the codec {name!r} is unknown to this release of shardpress"
            )
        if "range_error" in options:
            raise UsageError("a codec sees only chunks, so it takes no range_error; give error_bound, or use to_zarr")
        if unknown := sorted(options.keys() - {field.name for field in fields(cls)[1:]}):
            raise UsageError(f"{entry['name']} has no option {unknown[0]!r}")
        return cls(name, **options)

    def to_dict(self) -> dict[str, Any]:
        rounding = {"rounding": self.rounding} if self.is_lossy else {}
        configuration = {"version": CODECS[self.name].format_version, **self._options, **rounding}
        return {"name": PREFIX + self.name, "configuration": configuration}

    @property
    def is_lossy(self) -> bool:
        return bool(self.error_bound or self.relative_error)

    def for_array(self, dtype: np.dtype[Any], fill_value: Any) -> Self:
        """Check that they suit an array, and keep its fill value too. Zero is Zarr's default, and so marks nothing."""
        self.rewriter(dtype)
        if not self.is_lossy or not fill_value or not math.isfinite(fill_value):
            return self
        with np.errstate(over="ignore"):
            if self.fill_value is not None and dtype.type(self.fill_value) != fill_value:
                raise UsageError(f"the array's fill value is {fill_value}, so that of its codec cannot be another")
        return self if self.fill_value is not None else replace(self, fill_value=float(fill_value))

    def decoder(self, dtype: np.dtype[Any]) -> Codec:
        """Return a codec that decodes every chunk of the array. If it is used to encode, it loses nothing."""
        options = {"level": self.level} if self.level else {}
        lenient = {"strict": False} if issubclass(CODECS[self.name], StructuredCodec) else {}
        return get_codec(self.name, dtype=self._item_of(dtype).name, **options, **lenient)

    def rewriter(self, dtype: np.dtype[Any]) -> Codec:
        """The encoder for a chunk that may hold values which were rounded before. It never moves those again."""
        if not self.is_lossy:
            return self.decoder(dtype)
        rounder = get_codec(BITPACK, dtype=self._item_of(dtype).name, **self._options)  # `grid` reads its chunks
        return rounder if self.rounding == FIXED else self.decoder(dtype)

    def encoder(self, dtype: np.dtype[Any], chunk: Shape) -> Codec:
        """The encoder for a chunk of new values."""
        if self.rounding == FIXED:
            return self.rewriter(dtype)
        return get_codec(GRID, dtype=self._item_of(dtype).name, shape=_tile_of(chunk), **self._options)

    def repacker(self, dtype: np.dtype[Any], chunk: Shape) -> Codec | None:
        """An encoder that may hold the values which `rewriter` has rounded in less room."""
        if self.name != GRID or self.rounding != FIXED or not self.error_bound:
            return None
        return Grid(dtype=self._item_of(dtype).name, shape=_tile_of(chunk), **self._options)._on_lattice()

    @property
    def _options(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key in CODEC_OPTIONS and value is not None}

    def _item_of(self, dtype: np.dtype[Any]) -> ItemType:
        if dtype.kind not in "biufmM" or (item := item_type_of(little_endian(dtype))) is None:
            raise UsageError(f"{self.name} is for integers, floats and times, not for {dtype}")
        return item


def is_ours(entry: Mapping[str, Any]) -> bool:
    return entry["name"] in [PREFIX + name for name in NUMBER_CODECS]


def settings_of(array: Any) -> Settings | None:
    """Return those of one of zarr's arrays, if it has one of our codecs."""
    entries = list(array.metadata.to_dict().get("codecs", ()))
    for entry in entries:
        if is_ours(entry):
            return Settings.from_dict(entry)
        entries += entry.get("configuration", {}).get("codecs", ())  # those within a shard
    return None


def little_endian(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("<")


def _tile_of(chunk: Shape) -> Shape:
    """Leave out the axes of length 1, and join the first ones if there are still too many."""
    lengths = [length for length in chunk if length > 1]
    return (math.prod(lengths[: 1 - MAX_AXES] or lengths[:1]), *(lengths[1:][1 - MAX_AXES :]))
