import numpy as np
import pytest

from shardpress.arrays.layout import Layout
from shardpress.sources.npy import parse_header
from tests.support.arrays import as_npy


def with_header(text):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f2", ">f8", "?", "<c8", "M8[25ms]", "U3", "V2"])
def test_what_numpy_writes(version, dtype):
    for array in (np.zeros((), dtype), np.zeros((0, 3), dtype), np.zeros((2, 3, 5), dtype, order="F")):
        data = as_npy(array, version)
        layout = Layout(array.dtype, array.shape, "F" if np.isfortran(array) else "C")
        assert parse_header(data) == (layout, len(data) - array.nbytes)


@pytest.mark.parametrize(
    "text",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        '{"shape":(6,),"fortran_order":True,"descr":"<f4"}',
    ],
)
def test_what_other_writers_write(text):
    layout, offset = parse_header(with_header(text))
    assert (layout.dtype, offset, layout.nbytes) == (np.float32, 10 + len(text), 24)


@pytest.mark.parametrize(
    "text",
    [
        "{'descr': '|O', 'fortran_order': False, 'shape': (6,)}",
        "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (6,)}",
        "{'descr': '<f3', 'fortran_order': False, 'shape': (6,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (-6,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2 * 3,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (6,), 'descr': '<i4'}",
        "{'descr': '<f4', 'shape': (6,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (6,)}" + " " * 5000,
    ],
    ids=lambda text: text[:72],
)
def test_any_other_header_gives_no_dtype(text):
    assert parse_header(with_header(text)) is None


def test_no_cut_or_flipped_bit_raises():
    header = as_npy(np.zeros(0, "M8[ns]"))
    for at in range(len(header)):
        assert parse_header(header[:at]) is None
        for bit in range(8):
            found = parse_header(header[:at] + bytes([header[at] ^ 1 << bit]) + header[at + 1 :])
            assert found is None or found.offset <= len(header)
