"""One way to put chunks on the CPU, the emulator or the GPU, laid out so that overruns show."""

import ctypes
from contextlib import nullcontext

import numpy as np

import shardpress as sp
from shardpress.codecs.zstd import Zstd, long_frames
from shardpress.cuda.device import HOST, address_of
from shardpress.cuda.discovery import open_gpu
from tests.emulator import Emulator

CANARY = 0xA5
UNSET = -7
MULTIPROCESSORS_FOR = {"warps": 0, "blocks": 1 << 20}


def device_named(name, seed=0):
    """A suffix gives every chunk a warp, or a block, however many there are. For "planned", see `plan_every_frame`."""
    kind, _, team = name.partition("-")
    device = {"cpu": lambda: HOST, "emulator": lambda: Emulator(seed), "gpu": open_gpu}[kind]()
    if team in MULTIPROCESSORS_FOR:
        device.multiprocessors = MULTIPROCESSORS_FOR[team]
    return device


def plan_every_frame(patch=setattr):
    """Decode `zstd` chunks of any size with the kernels for long frames. Their shares have room for tiny blocks."""
    decode_with = Zstd._decode_with

    def with_scratch(codec, chunks, out, scratch):
        if scratch is None and chunks._device.runs_kernels:
            largest = int(chunks._device.to_host(out.capacities).max(initial=0))
            with _without_pool(chunks._device):
                scratch = chunks._device.empty(len(out) * long_frames.decoding_scratch_size(largest + 8192))
        decode_with(codec, chunks, out, scratch)

    patch(long_frames, "PLANNED_NBYTES", -1)
    patch(Zstd, "_decode_with", with_scratch)


def codec_for_any_data(name):
    return sp.get_codec(name, **({"strict": False} if name == "sparse24" else {}))


def _gapped_offsets(sizes, least_gap):
    """Gaps of varying length, so that every alignment occurs."""
    ends = np.cumsum(np.asarray(sizes, np.int64) + least_gap + np.arange(len(sizes)) % 17, dtype=np.int64)
    return ends - np.asarray(sizes, np.int64)


def _tables(device, *columns):
    return [device.from_host(np.array(column, np.int64)) for column in columns]


def batch_of(device, chunks):
    sizes = [len(chunk) for chunk in chunks]
    offsets = _gapped_offsets(sizes, 0)
    data = np.full(offsets[-1] + sizes[-1] if chunks else 0, CANARY, np.uint8)
    for offset, chunk in zip(offsets, chunks, strict=True):
        data[offset : offset + len(chunk)] = np.frombuffer(chunk, np.uint8)
    return sp.Batch(device.from_host(data), *_tables(device, offsets, sizes), _device=device)


def slots_of(device, capacities):
    """With canaries before, between and after them."""
    offsets, unset = _gapped_offsets(capacities, 32), [UNSET] * len(capacities)
    data = np.full((offsets[-1] + capacities[-1] if len(capacities) else 0) + 32, CANARY, np.uint8)
    return sp.Output(device.from_host(data), *_tables(device, offsets, unset, capacities, unset), _device=device)


def results_of(out):
    """Each chunk's bytes, or its status if it failed. Checks the canaries."""
    data, *tables = (out._device.to_host(a) for a in (out.data, out.offsets, out.sizes, out.capacities, out.statuses))
    data, results = data.copy(), []
    for offset, size, capacity, status in zip(*(table.tolist() for table in tables), strict=True):
        assert 0 <= size <= (0 if status else capacity)
        results.append(sp.Status(status) if status else data[offset : offset + size].tobytes())
        data[offset : offset + capacity] = CANARY
    assert (data == CANARY).all(), "a canary was overwritten"
    return results


def encode(codec, device, chunks):
    out = slots_of(device, [codec.max_encoded_size(len(chunk)) for chunk in chunks])
    return results_of(codec.encode_batch(batch_of(device, chunks), out=out))


def decode(codec, device, chunks, capacities):
    return results_of(codec.decode_batch(batch_of(device, chunks), out=slots_of(device, capacities)))


class Scattered:
    """Each chunk in an allocation of its own that ends where it ends, so that a sanitizer sees a stray access."""

    def __init__(self, device, chunks):
        self.device = device
        skews = [number % 16 if len(chunk) else 1 for number, chunk in enumerate(chunks)]
        padded = (np.frombuffer(bytes(skew) + chunk, np.uint8) for skew, chunk in zip(skews, chunks, strict=True))
        with _without_pool(device):
            self.chunks = [device.from_host(array)[skew:] for skew, array in zip(skews, padded, strict=True)]
        self.sizes = np.array([len(chunk) for chunk in chunks], np.int64)
        addresses = np.array([address_of(chunk.base) for chunk in self.chunks]) + skews
        self.offsets = addresses - addresses.min()
        self.span = _array_at(device, int(addresses.min()), int((self.offsets + self.sizes).max()))

    def as_batch(self):
        return sp.Batch(self.span, *_tables(self.device, self.offsets, self.sizes), _device=self.device)

    def as_output(self):
        unset = [UNSET] * len(self.sizes)
        tables = _tables(self.device, self.offsets, unset, self.sizes, unset)
        return sp.Output(self.span, *tables, _device=self.device)

    def results(self, out):
        sizes, statuses = (self.device.to_host(table).tolist() for table in (out.sizes, out.statuses))
        rows = zip(self.chunks, sizes, statuses, strict=True)
        return [sp.Status(code) if code else self.device.to_host(chunk[:size]).tobytes() for chunk, size, code in rows]


def run_scattered(call, device, chunks, capacities):
    inputs, slots = Scattered(device, chunks), Scattered(device, [bytes(capacity) for capacity in capacities])
    return slots.results(call(inputs.as_batch(), out=slots.as_output()))


def in_exact_allocation(device, array):
    with _without_pool(device):
        return device.from_host(array)


def _without_pool(device):
    if isinstance(device, Emulator):
        return nullcontext()
    import cupy

    return cupy.cuda.using_allocator(lambda nbytes: cupy.cuda.MemoryPointer(cupy.cuda.Memory(nbytes), 0))


def _array_at(device, address, nbytes):
    if isinstance(device, Emulator):
        return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)
    import cupy

    memory = cupy.cuda.UnownedMemory(address, nbytes, None, device.ordinal)
    return cupy.ndarray(nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
