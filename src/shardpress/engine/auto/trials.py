"""Encoding a sample with many recipes, to learn its sizes. It borrows the buffers of a lane between batches."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardpress.codecs.batch import SLOT_ALIGNMENT, Batch, Output, Status
from shardpress.codecs.codec import Codec
from shardpress.codecs.filters import Filter
from shardpress.cuda.device import Array, HostBytes
from shardpress.engine.auto.candidates import CHAIN_FOR_PAIRS, FILTER_CHAINS
from shardpress.engine.auto.sampling import gather
from shardpress.engine.lane import Lane
from shardpress.engine.passes import INPUT, OUTPUT, SLOTS, allocate_table
from shardpress.engine.pipeline import Source
from shardpress.engine.recipe import Recipe, slot_size
from shardpress.errors import DeviceError
from shardpress.sizes import round_up

REGIONS = 1 + len(FILTER_CHAINS) + len(CHAIN_FOR_PAIRS)  # the sample, and what each chain makes of it
TABLE_ROWS = 6  # those of a `Batch`, and then those of an `Output`


class Trials:
    """The sample is read and uploaded once, and cut into pieces that stand for chunks."""

    def __init__(self, lane: Lane, parts: Sequence[range], piece_nbytes: int, source: Source) -> None:
        self._lane, self._device, self._piece_nbytes = lane, lane.device, piece_nbytes
        self.nbytes = sum(map(len, parts))
        self.pieces = -(-self.nbytes // piece_nbytes)
        self._known: dict[Recipe, dict[int, int]] = {}
        self._region_nbytes = round_up(self.nbytes, SLOT_ALIGNMENT)
        self._regions = lane.on_device(INPUT, REGIONS * self._region_nbytes)
        self._sample = self._regions[: self.nbytes]
        self._staged = self._sample if source.place is lane.device else self._pinned()
        if source.gather:
            source.gather(parts, self._staged)
        else:
            gather(parts, source.fill_at, self._staged)
        self._device.copy(self._sample, self._staged)

    def sample_on_host(self) -> HostBytes:
        staged: HostBytes = self._staged
        if self._device.runs_kernels and staged is self._sample:
            staged = self._pinned()
            self._device.copy(staged, self._sample)
            self._device.wait()
        return staged

    def sizes(self, recipes: Sequence[Recipe], pieces: Sequence[int]) -> NDArray[np.int64]:
        """Return the encoded sizes by recipe and piece. A recipe that has had those pieces is not run again."""
        known = [self._known.setdefault(recipe, {}) for recipe in recipes]
        if due := {recipe: own for recipe, own in zip(recipes, known, strict=True) if not own.keys() >= {*pieces}}:
            fresh = [piece for piece in pieces if any(piece not in own for own in due.values())]
            for own, sizes in zip(due.values(), self._encode(list(due), fresh), strict=True):
                own.update(zip(fresh, sizes, strict=True))
        return np.array([[own[piece] for piece in pieces] for own in known], np.int64)

    def whole_sizes(self, recipes: Sequence[Recipe]) -> list[list[int]]:
        return list(self.sizes(recipes, range(self.pieces)).tolist())

    def raw_sizes(self) -> list[int]:
        return [min(self._piece_nbytes, self.nbytes - start) for start in range(0, self.nbytes, self._piece_nbytes)]

    def _encode(self, recipes: Sequence[Recipe], pieces: Sequence[int]) -> list[list[int]]:
        """Recipes of one codec share a launch."""
        by_codec: dict[Codec, list[Recipe]] = {}
        for recipe in recipes:
            by_codec.setdefault(recipe.codec, []).append(recipe)
        in_order = [recipe for group in by_codec.values() for recipe in group]
        chains = (recipe.filters[:length] for recipe in recipes for length in range(len(recipe.filters) + 1))
        starts = {chain: number * self._region_nbytes for number, chain in enumerate(dict.fromkeys(chains))}

        # The first columns are the bare pieces, for the filters.
        slot_nbytes = max(slot_size(codec, self._piece_nbytes) for codec in by_codec)
        places = [0, *(place for group in by_codec.values() for place in range(len(group)))]
        request = self._request([0, *(starts[recipe.filters] for recipe in in_order)], places, pieces, slot_nbytes)
        table = allocate_table(self._lane.on_device, "table", *request.shape)
        counts = {codec: len(group) * len(pieces) for codec, group in by_codec.items()}
        slots = self._lane.on_device(SLOTS, max(counts.values()) * slot_nbytes)
        scratch = self._scratch(counts)

        self._device.copy(table, request)
        self._enqueue_filters(starts, *table[:2, : len(pieces)])
        first = len(pieces)
        for codec, count in counts.items():
            offsets, sizes, *slot_tables = table[:, first : first + count]
            chunks = Batch(self._regions, offsets, sizes, _device=self._device)
            codec._encode(chunks, Output(slots, *slot_tables, _device=self._device), scratch)
            first += count
        self._device.copy(request, table)
        self._device.wait()

        *_, sizes, _, statuses = request[:, len(pieces) :].reshape(TABLE_ROWS, len(in_order), -1).tolist()
        for recipe, failure in zip(in_order, map(max, statuses), strict=True):
            if failure:
                raise DeviceError(f"{recipe.codec.name} failed on {self._device.label}: {Status(failure).name.lower()}")
        found = dict(zip(in_order, sizes, strict=True))
        return [found[recipe] for recipe in recipes]

    def _pinned(self) -> HostBytes:
        return self._lane.pinned("staging", self.nbytes)[: self.nbytes]

    def _request(
        self, starts: Sequence[int], places: Sequence[int], pieces: Sequence[int], slot_nbytes: int
    ) -> NDArray[np.int64]:
        """A column for each piece of each of the regions that begin at `starts`. `places` order their slots."""
        in_region, count = [piece * self._piece_nbytes for piece in pieces], len(starts) * len(pieces)
        request: NDArray[np.int64] = allocate_table(self._lane.pinned, "request", TABLE_ROWS, count)
        offsets, sizes, slot_offsets, _, capacities, statuses = request
        offsets[:] = [start + offset for start in starts for offset in in_region]
        sizes[:] = [min(self._piece_nbytes, self.nbytes - offset) for offset in in_region] * len(starts)
        slots = (place * len(pieces) + number for place in places for number in range(len(pieces)))
        slot_offsets[:] = [slot * slot_nbytes for slot in slots]
        capacities[:] = slot_nbytes
        statuses[:] = Status.CORRUPT  # until the codec says otherwise
        return request

    def _scratch(self, counts: dict[Codec, int]) -> Array:
        nbytes = max(codec.scratch_size(count, self._piece_nbytes) for codec, count in counts.items())
        return self._lane.on_device(OUTPUT, nbytes)[:nbytes] if nbytes and self._device.runs_kernels else None

    def _enqueue_filters(self, starts: dict[tuple[Filter, ...], int], offsets: Array, sizes: Array) -> None:
        regions = {chain: self._regions[start : start + self.nbytes] for chain, start in starts.items()}
        for chain, region in regions.items():
            if chain:
                chain[-1]._apply(Batch(regions[chain[:-1]], offsets, sizes, _device=self._device), region)
