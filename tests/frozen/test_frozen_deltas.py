"""Deltas that earlier releases wrote open, whole."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from tests.deltas.support import shards_of
from tests.frozen.freeze_deltas import digests_of

SAMPLES = [Path(__file__).parent / f"v2-deltas-{writer}" for writer in ("cpu", "gpu")]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_every_snapshot_of_a_series_opens(sample, device):
    expected = json.loads((sample / "deltas.json").read_text())["snapshots"]
    assert {at: digests_of(sp.open(sample / "series", at=at, device=device).load()) for at in expected} == expected
    assert sp.verify(sample / "series", device=device).ok
    assert [bool(shard["erased"]) for shard in shards_of(sample / "series")[1]] == [True, True]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_every_blob_decodes_against_its_base(sample):
    for name, digest in json.loads((sample / "deltas.json").read_text())["blobs"].items():
        base, delta = (np.fromfile(sample / f"{name}.{kind}", np.uint8) for kind in ("base", "delta"))
        assert sp.inspect(delta).needs_base
        assert digests_of({name: sp.decode(delta, base=sp.decode(base))}) == {name: digest}
