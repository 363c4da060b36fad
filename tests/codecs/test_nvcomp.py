"""Chunks pass both ways between our kernels and nvCOMP's."""

import pytest

import shardpress as sp
from tests.support import samples
from tests.support.backends import batch_of, decode, device_named, encode


def aligned_batch_of(gpu, chunks):
    """nvCOMP faults on chunks at odd addresses."""
    unaligned = batch_of(gpu, chunks)
    batch = sp.Output.allocate(unaligned.sizes, like=unaligned)
    batch.sizes[:] = unaligned.sizes
    for slot, chunk in zip(batch, unaligned, strict=True):
        slot[:] = chunk
    return batch


@pytest.mark.gpu
@pytest.mark.parametrize(("level", "algorithm"), [(1, 0), (3, 1), (5, 2), (9, 4)])
@pytest.mark.parametrize("name", ["lz4", "zstd", "snappy", "deflate", "gzip"])
def test_chunks_pass_both_ways_with_nvcomp(name, level, algorithm):
    from benchmarks.kernels import nvcomp

    if not nvcomp.library():
        pytest.skip(f"nvCOMP is not installed: {nvcomp.INSTALL_HINT}")
    is_deflate = name in ("deflate", "gzip")
    gpu, codec, peer = device_named("gpu"), sp.get_codec(name, level=level), nvcomp.Nvcomp(name, algorithm * is_deflate)
    chunks = samples.chunks_of([1, 33, 4097, 65536, *([] if is_deflate else [1 << 20])], seed=6)
    sizes = list(map(len, chunks))

    source = aligned_batch_of(gpu, chunks)
    theirs = sp.Output.allocate([peer.max_encoded_size(size) for size in sizes], like=source)
    peer.encoder(source, theirs)()
    assert decode(codec, gpu, [frame.get().tobytes() for frame in theirs], sizes) == chunks

    ours, decoded = aligned_batch_of(gpu, encode(codec, gpu, chunks)), sp.Output.allocate(sizes, like=source)
    peer.decoder(ours, decoded)()
    assert [chunk.get().tobytes() for chunk in decoded] == chunks
