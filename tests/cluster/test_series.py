"""A series of checkpoints, saved and read by workers."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import shardpress as sp
from shardpress.integrations import safetensors
from tests.deltas.support import bits_of, shards_of, states

pytestmark = pytest.mark.long


def test_workers_code_files_against_their_bases_and_free_them(client):
    run, options = states({"a": 6_000_000, "b": 3_000_001}), {"client": client, "device": "cpu"}
    Path("model").mkdir()
    for step in range(3):
        save_file(state := next(run), "model/model.safetensors")
        save_file({"a": state["a"]}, "model/copy.bin.safetensors")
        report = sp.compress("model", "run", snapshot=str(step), shard_size="8MiB", **options).report
    assert shards_of()[1] and report.stored_size < report.size / 8
    sp.forget("run", keep_last=1, erase=True, **options)
    assert sp.verify("run", against="model", **options).ok
    assert bits_of(safetensors.load("run", file="model/model.safetensors")) == bits_of(state)


def test_workers_read_the_blocks_of_a_delta(client):
    run = states({"a": 700_001})
    for step in range(2):
        sp.compress(state := next(run), "run", snapshot=str(step), device="cpu")
    lazy = sp.open("run").to_dask("a", chunks=100_000)
    assert shards_of()[1] and np.asarray(client.compute(lazy).result()).tobytes() == state["a"].tobytes()
