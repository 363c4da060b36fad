import pytest

from tests.zarr_stores.conftest import in_own_folder, no_short_reads, s3, s3_server  # noqa: F401

pytest.importorskip("h5py")
pytest.importorskip("hdf5plugin")
