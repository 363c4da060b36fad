import dask
import pytest

from tests.remote.conftest import s3, s3_server  # noqa: F401

pytest.importorskip("zarr")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dask.config.set(num_workers=2):
        yield


@pytest.fixture(autouse=True)
def no_short_reads(monkeypatch):
    """The tests' stores are so small that the CPU would otherwise decode them all."""
    monkeypatch.setattr("shardpress.integrations.chunked.placement.SHORT_READ_NBYTES", 0)
