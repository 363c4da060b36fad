"""Chunks pass both ways between our kernels and nvCOMP's."""

import pytest

import shardpress as sp
from tests.support import samples
from tests.support.backends import batch_of, decode, device_named, encode, results_of, slots_of


@pytest.mark.gpu
@pytest.mark.parametrize("level", [1, 3, 9])
@pytest.mark.parametrize("name", ["lz4", "zstd"])
def test_chunks_pass_both_ways_with_nvcomp(name, level):
    from benchmarks import nvcomp

    if not nvcomp.library():
        pytest.skip(f"nvCOMP is not installed: {nvcomp.INSTALL_HINT}")
    gpu, codec, peer = device_named("gpu"), sp.get_codec(name, level=level), nvcomp.Nvcomp(name)
    chunks = samples.chunks_of([1, 33, 4097, 65536, 1 << 20], seed=6)
    sizes = list(map(len, chunks))

    theirs = slots_of(gpu, [peer.max_encoded_size(size) for size in sizes])
    source = batch_of(gpu, chunks)
    peer.encoder(source, theirs)()
    theirs.statuses[:] = sp.Status.OK
    assert decode(codec, gpu, results_of(theirs), sizes) == chunks

    ours, decoded = batch_of(gpu, encode(codec, gpu, chunks)), slots_of(gpu, sizes)
    peer.decoder(ours, decoded)()
    decoded.statuses[:] = sp.Status.OK
    assert results_of(decoded) == chunks
