"""A sample that stays on its device, to see how well and how fast recipes code it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shardpress.codecs.batch import split_sizes
from shardpress.cuda.device import Array, HostBytes
from shardpress.engine import pipeline
from shardpress.engine.chunk_table import ChunkTable
from shardpress.engine.lane import Lane
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import DEFAULT_CHUNK_SIZE, Recipe
from shardpress.errors import DeviceError
from shardpress.sizes import round_up

MAX_RUNS = 3
ENOUGH_SECONDS = 0.05


class Measurement(NamedTuple):
    ratio: float
    encode_rate: float
    """Decoded bytes a second, of the filters, the codec and the container, without a dataset's checksums."""
    decode_rate: float


class RoundTrip:
    """Copies of a sample on a lane's device, each of which starts a chunk. Each recipe takes them as one batch."""

    def __init__(self, lane: Lane, sample: HostBytes, copies: int) -> None:
        self.lane, self.sample, self.copies, self.nbytes = lane, sample, copies, sample.size * copies
        self.source = Source.of(np.tile(lane.device.from_host(sample), copies), lane.device)

    def encode(self, recipe: Recipe) -> tuple[ChunkTable, Array]:
        """Return the table and the records."""
        self.lane.batch_nbytes = max(self.lane.batch_nbytes, 2 * self.nbytes)
        sizes = ChunkTable.of_sizes(np.tile(split_sizes(self.sample.size, recipe.chunk_size), self.copies))
        pieces = pipeline.encode(self.lane, recipe, sizes, self.source, self.lane.device, checksums=False)
        tables, parts = zip(*((chunks, records.copy()) for chunks, records in pieces), strict=True)
        return ChunkTable.joined(tables), np.concatenate(parts)

    def as_read(self, recipe: Recipe) -> tuple[int, HostBytes]:
        """Return the size of the records, and what a reader makes of them."""
        stored, records = self.encode(recipe)
        lane, content = self.lane, np.empty(self.nbytes, np.uint8)
        for decoded in pipeline.decode(lane, recipe, stored, Source.of(records, lane.device), checksums=False):
            if decoded.damaged():
                raise DeviceError(f"{recipe.codec.name} cannot decode what it wrote on {lane.device.label}")
            content[decoded.chunks.start : decoded.chunks.end] = decoded.data
        return stored.stored_size, content

    def measure(self, recipe: Recipe) -> Measurement:
        """Time both ways. It raises unless every chunk decodes, and the sample comes back."""
        lane, device = self.lane, self.lane.device
        # Each copy of a short sample would otherwise get the buffers of a long chunk.
        recipe = replace(recipe, chunk_size=min(recipe.chunk_size, round_up(self.sample.size, DEFAULT_CHUNK_SIZE)))
        stored, records = self.encode(recipe)  # the first run compiles, and maps the buffers' pages

        def decode() -> None:
            for decoded in pipeline.decode(lane, recipe, stored, Source.of(records, device), device, checksums=False):
                expected = self.sample[decoded.chunks.start : decoded.chunks.end]
                if decoded.damaged() or not np.array_equal(device.to_host(decoded.data[: expected.size]), expected):
                    raise DeviceError(f"{recipe.codec.name} gave wrong bytes on {device.label}")

        encode_seconds = self._seconds(lambda: self.encode(recipe))
        decode()
        decode_seconds = self._seconds(decode)
        return Measurement(self.nbytes / stored.stored_size, self.nbytes / encode_seconds, self.nbytes / decode_seconds)

    def _seconds(self, run: Callable[[], object]) -> float:
        clock, seconds = self.lane.clock, list[float]()
        clock.times_every_batch = True
        try:
            while len(seconds) < MAX_RUNS and sum(seconds) < ENOUGH_SECONDS:
                clock.kernel_seconds = 0.0
                run()
                seconds.append(clock.kernel_seconds)
        finally:
            clock.times_every_batch = False
        return min(seconds)  # other programs only ever add time
