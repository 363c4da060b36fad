"""Ranges and tiles on a cluster."""

import dask.array as da
import numpy as np
import pytest

import shardpress as sp
from tests.support.arrays import SMALL, field

pytestmark = pytest.mark.long

CUBE = field(20 * 30 * 40).reshape(20, 30, 40)


def test_blocks_are_measured_where_they_lie_and_other_arrays_are_shipped_as_tiles(client):
    held = da.from_array(CUBE, (10, 30, 25)).persist()
    source = {"held": held, "shipped": CUBE.T, "exact": held + 1}
    dataset = sp.compress(source, "d.sp", range_error={"held": 1e-3, "shipped": 1e-2}, client=client, **SMALL)
    loaded = dataset.load()
    for name, array, share in (("held", CUBE, 1e-3), ("shipped", CUBE.T, 1e-2)):
        assert dataset[name].error_bound == pytest.approx(share * np.ptp(CUBE))
        assert 0 < np.abs(loaded[name].astype("f8") - array).max() <= dataset[name].error_bound
    assert np.array_equal(loaded["exact"], CUBE + 1)
    assert np.array_equal(dataset.to_dask("held").compute(), loaded["held"])


def test_a_job_on_files_takes_a_share_of_their_range(client):
    np.save("a.npy", CUBE)
    dataset = sp.compress("a.npy", "d.sp", range_error=np.float32(0.01), client=client, **SMALL)
    assert dataset.report.error_bound == pytest.approx(0.01 * np.ptp(CUBE))
    assert np.abs(dataset.load("a.npy").astype("f8") - CUBE).max() <= dataset.report.error_bound
