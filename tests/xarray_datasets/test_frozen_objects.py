"""The xarray objects that earlier releases wrote open with the same labels and bits."""

import json

import pytest
import xarray as xr

import shardpress as sp
from tests.support.files import REPOSITORY
from tests.xarray_datasets.freeze import DIGESTS, described, freeze

SAMPLES = sorted(path.parent for path in REPOSITORY.glob(f"tests/frozen/*/{DIGESTS}"))


@pytest.mark.parametrize("folder", [None, *SAMPLES], ids=lambda folder: folder.name if folder else "fresh")
def test_the_engine_and_load_agree_with_the_digests(folder, device, tmp_path):
    if folder is None:
        freeze(folder := tmp_path, device)
    for name, expected in json.loads((folder / DIGESTS).read_text()).items():
        groups = xr.open_groups(folder / name, engine="shardpress", device=device, decoder=device)
        assert described(xr.DataTree.from_dict({path: own.as_numpy() for path, own in groups.items()})) == expected
        assert described(sp.open(folder / name).load()) == expected
        assert sp.verify(folder / name, device=device).ok
