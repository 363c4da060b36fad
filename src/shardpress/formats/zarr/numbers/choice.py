"""Choosing each new array's codec, from the user's codec and the array's bound."""

from typing import Any

import numpy as np

from shardpress.codecs.codec import Codec, level_of
from shardpress.codecs.numeric import NumericCodec
from shardpress.codecs.registry import resolve_codec
from shardpress.engine.bounds import Bound
from shardpress.errors import UsageError
from shardpress.formats.zarr.layout import PLAIN_CODECS
from shardpress.formats.zarr.numbers.settings import (
    BITPACK,
    FIXED,
    GRID,
    LOSSY_CODECS,
    NUMBER_CODECS,
    PREDICTED,
    Settings,
)

Coding = Codec | Settings
"""A compressor that follows Zarr's `bytes`, or one of our codecs in the place of that."""


def checked_codec(codec: str | Codec | None, level: int | None) -> Codec:
    name, names = codec.name if isinstance(codec, Codec) else codec, (*PLAIN_CODECS, *NUMBER_CODECS)
    if name is not None and name not in names:
        raise UsageError(f"a Zarr store is written with {', '.join(names[:-1])} or {names[-1]}, not {name!r}")
    if given := [option for option in ("dtype", "phase", "shape") if getattr(codec, option, None)]:
        raise UsageError(f"in a Zarr store the array and its chunks give the codec's {given[0]}, so leave that out")
    return resolve_codec(codec, level)


def coding_for(codec: Codec, dtype: np.dtype[Any], bound: Bound) -> Coding:
    """The bound is absolute or relative by now. It brings a codec of its own if the user's is always exact."""
    if bound:
        name = codec.name if codec.name in LOSSY_CODECS else GRID if bound.error_bound else BITPACK
        predicts = name == GRID and bound.error_bound and dtype.itemsize >= np.dtype(np.float32).itemsize
        rounding = PREDICTED if predicts else FIXED
        return Settings(name, bound.error_bound, bound.relative_error, bound.fill_value, rounding=rounding)
    return Settings(codec.name, level=level_of(codec)) if isinstance(codec, NumericCodec) else codec


def coding_among_others(codec: Codec, dtype: np.dtype[Any], bound: Bound) -> Coding:
    """The same for a variable of a dataset. One that the user's codec cannot hold gets the default."""
    coding = coding_for(codec, dtype, bound)
    try:
        return coding.for_array(dtype, None) if isinstance(coding, Settings) and not bound else coding
    except UsageError:
        return resolve_codec(None)
