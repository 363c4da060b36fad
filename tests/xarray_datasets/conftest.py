import pytest

from tests.zarr_stores.conftest import in_own_folder, s3, s3_server  # noqa: F401

for package in ("xarray", "h5netcdf"):
    pytest.importorskip(package)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["in memory", "in blocks"])
def room(request, monkeypatch):
    """Small inputs go the way of those that fit into memory, or of those that do not."""
    monkeypatch.setattr("shardpress.formats.zarr.shapes.MIN_PART_NBYTES", 20_000)
    monkeypatch.setattr("shardpress.sources.xarray.blocks.CHUNK_NBYTES", 8000)
    if request.param == "in blocks":
        monkeypatch.setattr("shardpress.integrations.convert.places.Workplace.room", 0)
        monkeypatch.setattr("shardpress.sources.xarray.objects.SMALL_NBYTES", 1000)
