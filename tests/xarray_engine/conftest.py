import numpy as np
import pytest

from shardpress.api import dask_arrays
from shardpress.cuda.discovery import parse_place
from shardpress.integrations.chunked import dask_arrays as chunked_arrays
from shardpress.integrations.chunked.readers import Reader
from tests.xarray_engine.strict_array import StrictArray
from tests.zarr_stores.conftest import in_own_folder, no_short_reads, s3, s3_server  # noqa: F401

for package in ("xarray", "h5netcdf", "netCDF4"):
    pytest.importorskip(package)


@pytest.fixture
def device(device, request, monkeypatch):
    """The emulator's blocks are NumPy's, so they are wrapped in an array that is as strict as CuPy's."""
    if request.node.callspec.params["device"] == "emulator":

        def placed(place, block):
            return StrictArray(block) if parse_place(place)[0] and isinstance(block, np.ndarray) else block

        read, meta_for = Reader.__getitem__, dask_arrays.meta_for
        monkeypatch.setattr(Reader, "__getitem__", lambda reader, index: placed(reader.place, read(reader, index)))
        # Both modules hold the name. One that is first imported under the patch would keep it for good.
        for module in dask_arrays, chunked_arrays:
            monkeypatch.setattr(module, "meta_for", lambda place, *rest: placed(place, meta_for(place, *rest)))
    return device


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("shardpress.formats.zarr.shapes.MIN_PART_NBYTES", 2000)
