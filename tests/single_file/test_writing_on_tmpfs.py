"""One file on tmpfs, which many threads write."""

import gzip
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.operations.single_file import outputs
from shardpress.storage import tmpfs
from tests.support import samples
from tests.support.processes import without_progress

DATA = samples.mixed(9_000_001)


@pytest.fixture
def in_memory():
    if subprocess.check_output(["stat", "-f", "-c", "%T", "/dev/shm"]).strip() != b"tmpfs":
        pytest.skip("/dev/shm is not tmpfs")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def taken(monkeypatch):
    """The outcome of each attempt, on a machine with enough cores."""
    outcomes = []

    def append(*arguments):
        outcomes.append(tmpfs.append_in_threads(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(outputs, "usable_cores", lambda: 64)
    monkeypatch.setattr(tmpfs, "LEAST_NBYTES", 1000)
    monkeypatch.setattr(outputs, "append_in_threads", append)
    return outcomes


def test_buffers_of_any_size_follow_plain_writes_at_any_offset(in_memory):
    rng, expected = np.random.default_rng(0), b""
    with (in_memory / "file").open("wb", 0) as file:
        for head in (b"", b"x", bytes(4095)):
            cuts = [0, 0, 1, *sorted(rng.integers(1, len(DATA), 20).tolist()), len(DATA)]
            file.write(head)
            buffers = [memoryview(DATA)[start:end] for start, end in pairwise(cuts)]
            assert tmpfs.append_in_threads(file.fileno(), buffers, 3)
            expected += head + DATA
    assert (in_memory / "file").read_bytes() == expected


def test_a_job_writes_so_and_keeps_the_time(in_memory, taken):
    (source := in_memory / "data.gz").write_bytes(gzip.compress(DATA, 1))
    os.utime(source, (5, 5))
    sp.decompress(source, out := in_memory / "data", device="cpu")
    assert any(taken) and out.read_bytes() == DATA and out.stat().st_mtime == 5
    with open("/proc/self/status") as other:
        assert not tmpfs.is_on_tmpfs(other.fileno())


def test_a_mapping_that_fails_halfway_is_written_again(in_memory, taken, monkeypatch):
    for_each = tmpfs.for_each
    monkeypatch.setattr(tmpfs, "for_each", lambda step, count, *columns, threads: for_each(step, 1, *columns) + 1)
    (source := in_memory / "data.gz").write_bytes(gzip.compress(DATA, 1))
    sp.decompress(source, in_memory / "data", device="cpu")
    assert set(taken) == {False} and (in_memory / "data").read_bytes() == DATA


def test_a_full_tmpfs_is_an_error_and_not_a_signal(tmp_path, private_mounts):
    (tmp_path / "data.gz").write_bytes(gzip.compress(DATA, 1))
    program = f"""import shardpress.cli, {outputs.__name__} as outputs, {tmpfs.__name__} as tmpfs
outputs.usable_cores, tmpfs.LEAST_NBYTES = lambda: 64, 1
shardpress.cli.main()"""
    script = """mkdir disk; mount -t tmpfs -o size=6M none disk
        "$@" decompress data.gz -o disk/data --device cpu; echo "status $?"; ls -A disk"""
    command = [*private_mounts, "bash", "-c", script, "-", sys.executable, "-c", program]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "status 1\n" and without_progress(run.stderr).strip().endswith("No space left on device")
