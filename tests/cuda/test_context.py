"""What only a real GPU can show."""

import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.primitives.crc32 import crc32
from shardpress.cuda.discovery import gpu_follower, open_gpu
from shardpress.engine.recipe import Recipe
from shardpress.sizes import GIB, MIB
from tests.support import lanes, samples

pytestmark = pytest.mark.gpu

LZ4 = sp.get_codec("lz4")


@pytest.fixture
def cupy():
    import cupy

    return cupy


def test_load_failures_raise_with_their_log(tmp_path):
    from shardpress.cuda.compiler import compile_cubin
    from shardpress.cuda.library import Library

    gpu = open_gpu()
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k() {}')
    other = "sm_90" if gpu.architecture == "sm_75" else "sm_75"
    bad_ptx = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { nonsense; }\0"
    with gpu.activate():
        for image, name, expected in [
            (b"not an image\0", "k", "cannot load k.cu"),
            (compile_cubin(tmp_path / "k.cu", other), "k", "NO_BINARY_FOR_GPU"),
            (compile_cubin(tmp_path / "k.cu", gpu.architecture), "absent", "NOT_FOUND"),
            (bad_ptx, "k", "nonsense"),
        ]:
            with pytest.raises(sp.CompileError, match=expected):
                Library(image, "k.cu").kernel(name)


def test_lanes_allocate_once_and_through_the_current_allocator(cupy):
    requests = []

    def allocator(nbytes):
        requests.append(nbytes)
        return cupy.get_default_memory_pool().malloc(nbytes)

    def encode(lane):
        return len(lanes.encode(lane, recipe, bytes(8 * MIB))[0])

    recipe = Recipe.from_options(None, None)
    with cupy.cuda.using_allocator(allocator):
        lane = lanes.lane_on(open_gpu(), 2 * MIB)
        stored_nbytes, first_requests = encode(lane), list(requests)
        assert encode(lane) == stored_nbytes
    assert requests == first_requests and sum(requests) > 3 * MIB


def test_given_its_output_a_call_neither_allocates_nor_synchronises(cupy):
    """Either would break the capture."""
    chunks = sp.Batch.split(cupy.asarray(np.frombuffer(samples.mixed(MIB), np.uint8)))
    encoded = LZ4.encode_batch(chunks)
    decoded = LZ4.decode_batch(encoded, chunks.sizes)
    encoded.data.fill(0), decoded.data.fill(0)
    cupy.cuda.Device().synchronize()

    stream = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.using_allocator(lambda nbytes: pytest.fail("it allocated")):
        stream.begin_capture()
        LZ4.decode_batch(LZ4.encode_batch(chunks, out=encoded, stream=stream), out=decoded, stream=stream)
        graph = stream.end_capture()
    assert not decoded.data.any()
    graph.launch(stream)
    stream.synchronize()
    assert cupy.array_equal(decoded.data, chunks.data)


def test_another_thread_may_wait_for_the_whole_gpu_while_a_lane_records(cupy):
    gpu, data = open_gpu(), samples.mixed(1000)
    chunks, checksums = sp.Batch.split(cupy.zeros(1000, np.uint8)), cupy.zeros(1, np.int64)
    given, found = gpu.pinned(1000), gpu.pinned(8).view(np.int64)

    def enqueue():
        gpu.copy(chunks.data, given)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cupy.cuda.Device().synchronize).result()
        crc32(chunks, checksums)
        gpu.copy(found, checksums)

    crc32(chunks, checksums)
    replay = gpu.record(enqueue)
    for content in (data, data[::-1]):
        given[:] = np.frombuffer(content, np.uint8)
        replay()
        gpu.wait()
        assert found[0] == zlib.crc32(content)


def test_a_list_of_device_arrays(cupy):
    chunks = [cupy.arange(1000), cupy.zeros(7, np.uint8)]
    decoded = LZ4.decode_batch(LZ4.encode_batch(chunks), [8000, 7]).check()
    assert [chunk.get().tobytes() for chunk in decoded] == [chunk.get().tobytes() for chunk in chunks]
    with pytest.raises(sp.UsageError, match="all be on the host or all on one GPU"):
        LZ4.encode_batch([chunks[0], b"host"])


@pytest.mark.parametrize("order", ["C", "F"])
def test_blobs_stay_on_the_device_and_open_on_the_host(cupy, order):
    array = cupy.asarray(np.arange(600_000, dtype=np.int32).reshape(600, 1000) // 9, order=order)
    stream = cupy.cuda.Stream()
    blob = sp.encode(array, stream=stream)
    assert isinstance(blob, cupy.ndarray) and sp.inspect(blob).ratio > 2
    assert cupy.array_equal(sp.decode(blob), array)
    assert cupy.array_equal(sp.decode(cupy.asarray(sp.encode(array.get(order="A"))), cupy.zeros_like(array)), array)
    assert np.array_equal(sp.decode(blob.get()), array.get())
    assert sp.decode(sp.encode(array[:0])).shape == (0, 1000)
    blob[-100] ^= 1
    with pytest.raises(sp.DamageError):
        sp.decode(blob)


@pytest.mark.slow
def test_buffers_past_4_gib(cupy):
    data = cupy.random.default_rng(0).integers(0, 1 << 32, (4 * GIB + 64 * MIB) // 4, np.uint32).view(np.uint8)
    data[-32 * MIB :] = cupy.asarray(np.frombuffer(samples.mixed(32 * MIB), np.uint8))
    chunks = sp.Batch.split(data)
    assert cupy.array_equal(LZ4.decode_batch(LZ4.encode_batch(chunks), chunks.sizes).check().data, data)
    checksums = cupy.zeros(len(chunks), np.int64)
    crc32(chunks, checksums)
    assert int(checksums[-1]) == zlib.crc32(chunks[-1].get())
    assert cupy.array_equal(sp.decode(sp.encode(data)), data)


def test_a_thread_can_follow_anothers_gpu():
    from cuda.bindings import driver

    def contexts_before_and_after(follow):
        return int(driver.cuCtxGetCurrent()[1]), follow() and int(driver.cuCtxGetCurrent()[1])

    with open_gpu().activate(), ThreadPoolExecutor(1) as thread:
        own = int(driver.cuCtxGetCurrent()[1])
        assert own and thread.submit(contexts_before_and_after, gpu_follower()).result() == (0, own)
