"""Files that h5py writes, and reading them with ours."""

import h5py
import hdf5plugin

import shardpress as sp
from tests.support.chunked import assert_same_bits

CHUNKED = {"chunks": (8, 16)}
COMPRESSORS = {
    "none": {},
    "deflate": {"compression": "gzip"},
    "zstd": dict(hdf5plugin.Zstd()),
    "lz4": dict(hdf5plugin.LZ4()),
    "lz4 in blocks": dict(hdf5plugin.LZ4(nbytes=200)),
    "bitshuffle": dict(hdf5plugin.Bitshuffle(cname="none")),
    "bitshuffle lz4": dict(hdf5plugin.Bitshuffle(cname="lz4")),
    "bitshuffle lz4 in blocks": dict(hdf5plugin.Bitshuffle(nelems=48, cname="lz4")),
    "bitshuffle zstd": dict(hdf5plugin.Bitshuffle(nelems=104, cname="zstd")),
}


def written(values, path="a.h5", **settings):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=values, **settings)
    return path


def assert_read_as_by_h5py(path, name, device, decoder=None, index=(), **options):
    """`decoder` is who must decode it, if not we on that device."""
    lazy = sp.from_hdf5(path, name, device=device, **options)
    assert lazy.report.routes[name].decoder == (decoder or device), lazy.report
    with h5py.File(path) as file:
        assert_same_bits(lazy[index].compute(), file[name][index or ...])
    return lazy
