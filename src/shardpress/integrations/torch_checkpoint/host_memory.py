"""Host memory for staged tensors. It is kept for the next save, since pinning takes far longer than the copy."""

import os
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from shardpress.cuda.device import HOST, Device, HostBytes, address_of
from shardpress.engine.sizing import cores_per_gpu
from shardpress.sizes import MIB, round_up
from shardpress.storage.requests import all_at_once

SLAB_NBYTES = 256 * MIB  # unless one tensor is larger
ALIGNMENT = 256

Slab = tuple[Device, HostBytes]
"""Memory that is pinned for that device."""

# These need no lock, which a finaliser could not take safely.
_idle: deque[Slab] = deque()
_leases: deque[weakref.ref["Lease"]] = deque()


class Lease:
    """The slabs of one staged state. They are idle again once it is written, or once nothing refers to it."""

    def __init__(self, sizes: Sequence[tuple[Device, int]]) -> None:
        """Find room for that many bytes from each device, none of which is 0."""
        needs, self._places = _packed(sizes)
        self._slabs = _slabs_for(needs)
        self.end = weakref.finalize(self, _end, self._slabs, reference := weakref.ref(self))
        _leases.append(reference)

    def buffers(self) -> list[HostBytes]:
        """One for each size. Each keeps the lease alive."""
        starts = [address_of(memory) for _, memory in self._slabs]
        return [HOST.borrow(starts[slab] + offset, nbytes, self) for slab, offset, nbytes in self._places]

    def holds_any(self, addresses: Sequence[int]) -> bool:
        spans = (range(address_of(memory), address_of(memory) + memory.size) for _, memory in self._slabs)
        return any(address in span for span in spans for address in addresses)


def end_leases_at(addresses: Sequence[int]) -> None:
    """Take back the memory of written tensors. A planner refers to them until its next save, after the next staging."""
    for reference in _leases.copy():
        if (lease := reference()) and lease.holds_any(addresses):
            lease.end()


def free_idle() -> None:
    _idle.clear()


def _end(slabs: Iterable[Slab], reference: weakref.ref[Lease]) -> None:
    with suppress(ValueError):  # the lease is from before a fork
        _leases.remove(reference)
        _idle.extend(slabs)


def _packed(sizes: Sequence[tuple[Device, int]]) -> tuple[list[tuple[Device, int]], list[tuple[int, int, int]]]:
    """Return the slabs that are needed, and each buffer's slab, offset and size."""
    needs, places, filling = list[tuple[Device, int]](), [], dict[Device, int]()
    for device, nbytes in sizes:
        if device not in filling or needs[filling[device]][1] + nbytes > SLAB_NBYTES:
            filling[device] = len(needs)
            needs.append((device, 0))
        offset = needs[slab := filling[device]][1]
        places.append((slab, offset, nbytes))
        needs[slab] = device, round_up(offset + nbytes, ALIGNMENT)
    return needs, places


def _slabs_for(needs: list[tuple[Device, int]]) -> list[Slab]:
    """Take the smallest idle slabs that fit. If any is lacking, the other idle ones are freed before it is made."""
    idle, found = list[Slab](), dict[int, Slab]()
    with suppress(IndexError):
        while True:
            idle.append(_idle.pop())
    idle.sort(key=lambda slab: slab[1].size)
    for number, (device, nbytes) in sorted(enumerate(needs), key=lambda need: -need[1][1]):
        fitting = (at for at, slab in enumerate(idle) if slab[0] is device and slab[1].size >= nbytes)
        if (at := next(fitting, None)) is not None:
            found[number] = idle.pop(at)
    if lacking := [number for number in range(len(needs)) if number not in found]:
        idle.clear()

        def make(number: int) -> Slab:
            device, nbytes = needs[number]
            with device.activate():
                return device, device.pinned(nbytes)

        found.update(zip(lacking, all_at_once(make, lacking, cores_per_gpu()), strict=True))
    _idle.extend(idle)
    return [found[number] for number in range(len(needs))]


os.register_at_fork(after_in_child=_leases.clear)
