"""A lane takes one batch at a time through a device. Several lanes at once keep the device and the cores busy."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar, cast

from shardpress.cuda.device import Array, Device, HostBytes, Stream
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.passes import DecodePass, EncodePass, LongCheckPass, LossyEncodePass, Pass
from shardpress.engine.recipe import Recipe
from shardpress.engine.stages import StageClock
from shardpress.sizes import MIB

P = TypeVar("P", bound=Pass)

CPU_BATCH_NBYTES = 4 * MIB  # stays in a core's share of the cache
MAX_BATCH_CHUNKS = 1 << 14
SCRATCH_PER_BATCH_BYTE = 2  # a recipe that needs more gets smaller batches
KEPT_PASSES = 8
USES_BEFORE_RECORDING = 2


class Lane:
    """A stream and reused buffers, for one thread at a time. What a call returns is valid until the next call.

    A lane with a stream of its own is fed from the host, through pinned memory. Any other works on the current
    stream, and its callers fill and read the device's own buffers.
    """

    def __init__(self, device: Device, batch_nbytes: int = CPU_BATCH_NBYTES, stream: Stream = None) -> None:
        self.device = device
        self.clock = StageClock(device)
        self.batch_nbytes = batch_nbytes
        # Only a lane with a stream of its own has others beside it, which need the cores.
        self.wait: Callable[[], None] = device.wait_awake if stream is None else device.wait
        self._stream = stream
        self._buffers: dict[tuple[str, str], Array] = {}
        self._passes: dict[tuple[type[Pass], Recipe, int, bool], tuple[Pass, int]] = {}
        self._is_resident = False

    def activate(self) -> AbstractContextManager[object]:
        return self.device.activate(self._stream)

    @contextmanager
    def serving(self, place: Device) -> Iterator[None]:
        """If that is the lane's own device, callers fill and read the decoded bytes there. Only records travel."""
        self._is_resident = place is self.device
        try:
            yield
        finally:
            self._is_resident = False

    def resize(self, batch_nbytes: int) -> None:
        """Also gives the buffers back."""
        self.batch_nbytes = batch_nbytes
        self._passes.clear()
        self._buffers.clear()

    def chunks_in(self, batch_nbytes: int, recipe: Recipe) -> int:
        """How many fit buffers of that size."""
        scratch_share = recipe.scratch_size_on(self.device) // SCRATCH_PER_BATCH_BYTE
        fitting = batch_nbytes // max(recipe.max_record_size, recipe.slot_size, scratch_share)
        return min(max(fitting, 1), MAX_BATCH_CHUNKS)

    def batches(self, recipe: Recipe, chunks: range) -> list[range]:
        return _equal_parts(chunks, self.chunks_in(self.batch_nbytes, recipe))

    def batches_to_check(self, recipe: Recipe, table: ChunkTable, chunks: range) -> list[range]:
        """For bytes that are not fetched. On a GPU the limit is Python's cost for a batch, so these may be longer."""
        most = min(SCRATCH_PER_BATCH_BYTE * self.batch_nbytes // recipe.chunk_size, MAX_BATCH_CHUNKS)
        if most and self.device.runs_kernels and not recipe.filters:
            batches, stored_bounds = _equal_parts(chunks, most), table.bounds[1].data
            if all(stored_bounds[batch.stop] - stored_bounds[batch.start] <= self.batch_nbytes for batch in batches):
                return batches
        return self.batches(recipe, chunks)

    def encode(self, recipe: Recipe, nbytes: int, fill: Callable[[Array], None]) -> Iterator[tuple[Array, ChunkTable]]:
        """The records of each batch of `nbytes` bytes, which `fill` supplies in order."""
        kind = LossyEncodePass if recipe.codec.lossy else EncodePass
        for batch in self.batches(recipe, range(0, nbytes, recipe.chunk_size)):
            batch_nbytes = min(len(batch) * recipe.chunk_size, nbytes - batch.start)
            yield self._pass(kind, recipe, len(batch)).encode(batch_nbytes, fill)

    def decode(
        self, recipe: Recipe, chunks: ChunkTable, fill: Callable[[Array], None], *, fetch: bool = True
    ) -> tuple[Array, list[int]]:
        """One batch's bytes, if fetched, and which of its chunks are damaged. `fill` supplies the records."""
        is_long = not fetch and len(chunks) > self.chunks_in(self.batch_nbytes, recipe)
        return self._pass(LongCheckPass if is_long else DecodePass, recipe, len(chunks)).decode(chunks, fill, fetch)

    def measure(self, recipe: Recipe, sizes: ChunkTable, fill: Callable[[Array], None]) -> ChunkTable | None:
        """For a batch whose checksums are not known: its table with them, or None if it does not decode."""
        return self._pass(DecodePass, recipe, len(sizes)).measure(sizes, fill)

    def on_device(self, name: str, nbytes: int) -> Array:
        return self._reserve(("device", name), nbytes, self.device.empty)

    def on_host(self, name: str, nbytes: int) -> HostBytes:
        return cast(HostBytes, self._reserve(("host", name), nbytes, self.device.pinned))

    def pinned(self, nbytes: int) -> HostBytes:
        """One buffer serves both ways: the input has left it before the output arrives."""
        return self.on_host("staging", nbytes)

    def staging(self, buffer: Array) -> Array:
        """Where a caller fills or reads that buffer of the device."""
        return buffer if self._stream is None else self.pinned(buffer.size)

    def decoded_staging(self, buffer: Array) -> Array:
        return buffer if self._is_resident else self.staging(buffer)

    def _reserve(self, key: tuple[str, str], nbytes: int, allocate: Callable[[int], Array]) -> Array:
        if key not in self._buffers or self._buffers[key].size < nbytes:
            self._passes.clear()  # they would keep the old buffer alive
            self._buffers.pop(key, None)
            # Growing fourfold up to the largest size bounds what the allocator's pool is left holding.
            holds_scratch = key[0] == "device" and nbytes > self.batch_nbytes
            room = self.batch_nbytes * (SCRATCH_PER_BATCH_BYTE if holds_scratch else 1)
            while room // 4 >= max(nbytes, 1):
                room //= 4
            self._buffers[key] = allocate(max(room, nbytes))
        return self._buffers[key][:nbytes]

    def _pass(self, kind: type[P], recipe: Recipe, count: int) -> P:
        key = (kind, recipe, count, self._is_resident)
        found, uses = self._passes.pop(key) if key in self._passes else (kind(self, recipe, count), 0)
        if uses == USES_BEFORE_RECORDING:
            found.record()
        self._passes[key] = (found, uses + 1)
        if len(self._passes) > KEPT_PASSES:
            del self._passes[next(iter(self._passes))]
        return cast(P, found)


def _equal_parts(chunks: range, most: int) -> list[range]:
    """But for the last, so that they share a pass."""
    parts = -(-len(chunks) // most)
    length = -(-len(chunks) // max(parts, 1))
    return [chunks[part * length : (part + 1) * length] for part in range(parts)]
