"""Moving each chunk of a batch to a place of its own in another buffer."""

from pathlib import Path

from shardpress.codecs.batch import Batch, starts_of
from shardpress.cuda.device import Array, Kernel
from shardpress.native.steps import for_each
from shardpress.sizes import GIB

MAX_CHUNK_NBYTES = GIB

_COPY = Kernel(Path(__file__).with_suffix(".cu"), "copy_chunks", threads=256)


def copy_chunks(chunks: Batch, out: Array, offsets: Array) -> None:
    """Copy each chunk to its offset in `out`, unless it leaves either buffer or is past `MAX_CHUNK_NBYTES`."""
    device = chunks._device
    places = Batch(out, offsets, chunks.sizes, _device=device)
    if device.runs_kernels:
        device.launch(_COPY, len(chunks), chunks._arguments() + places._arguments())
        return
    fit = chunks._are_inside(chunks.sizes) & places._are_inside(chunks.sizes) & (chunks.sizes <= MAX_CHUNK_NBYTES)
    for_each("copy_chunk", len(chunks), places._addresses(), chunks._addresses(), chunks.sizes * fit)


def pack_on_cpu(chunks: Batch, packed: Batch) -> None:
    """Lay the chunks end to end in `packed.data`, and set its tables."""
    packed.sizes[:], packed.offsets[:] = chunks.sizes, starts_of(chunks.sizes)
    copy_chunks(chunks, packed.data, packed.offsets)
