"""The classes that stock zarr finds by the entry points `zarr.codecs`. It imports them when an array names one."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

from shardpress.formats.zarr.numbers.records import decode_record, encode_record, repacked
from shardpress.formats.zarr.numbers.settings import Settings, little_endian


@dataclass(frozen=True)
class NumberSerializer(ArrayBytesCodec):  # type: ignore[misc]
    """One of our codecs for numbers, as zarr itself runs it.

    It takes the place of Zarr's `bytes`, and runs on the CPU. The methods are those that zarr asks of a codec.
    """

    settings: Settings

    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(Settings.from_dict(data))

    def to_dict(self) -> dict[str, Any]:
        return self.settings.to_dict()

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        return replace(self, settings=self.settings.for_array(_dtype_of(array_spec), array_spec.fill_value))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        dtype, record = _dtype_of(chunk_spec), np.ascontiguousarray(chunk_data.as_numpy_array()).view(np.uint8)
        items = await asyncio.to_thread(decode_record, self.settings.decoder(dtype), record, chunk_spec.shape, dtype)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(items)

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        """Zarr does not say whether it has read some of the values from the store, so they all count as old ones."""
        dtype = _dtype_of(chunk_spec)
        items = np.asarray(chunk_data.as_numpy_array(), dtype)
        record = await asyncio.to_thread(encode_record, self.settings.rewriter(dtype), items)
        if repacker := self.settings.repacker(dtype, items.shape):
            record = await asyncio.to_thread(repacked, repacker, record, items.shape, dtype)
        return chunk_spec.prototype.buffer.from_bytes(record.data)


def _dtype_of(spec: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = spec.dtype.to_native_dtype()
    return dtype if dtype.hasobject else little_endian(dtype)
