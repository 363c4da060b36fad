"""Stores that earlier releases wrote with our codecs decode to the same bits."""

import json

import pytest
import zarr

from tests.support.files import REPOSITORY
from tests.zarr_stores.numbers.freeze import DIGESTS, digest, freeze
from tests.zarr_stores.stores import load

SAMPLES = sorted(path.parent for path in REPOSITORY.glob(f"tests/frozen/*/{DIGESTS}"))


@pytest.mark.parametrize("place", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("folder", [None, *SAMPLES], ids=lambda folder: folder.name if folder else "fresh")
def test_stock_zarr_and_our_reader_agree_with_the_digests(folder, place, tmp_path):
    if folder is None:
        freeze(folder := tmp_path, place)
    for name, expected in json.loads((folder / DIGESTS).read_text()).items():
        assert digest(zarr.open_array(folder / "store.zarr", path=name, mode="r")[...]) == expected
        assert digest(load(folder / "store.zarr", place, path=name)) == expected
