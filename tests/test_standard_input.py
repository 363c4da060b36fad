"""Standard input as a source."""

import io
import os
import signal
import subprocess
import sys

import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.processes import COMMAND, spawn, wait_until
from tests.support.steps import SMALL


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(("size", "shards"), [(0, 1), (1, 1), (1024, 1), (1025, 2), (5 * 1024, 5)])
def test_any_length(pipe, device, size, shards):
    pipe(data := samples.mixed(size))
    job = sp.submit("-", "ds", **SMALL | {"device": device})
    assert (job.result().report.shards, job.progress.total, job.progress.fraction) == (shards, size, 1)
    assert files.read_all("ds") == {"stdin": data} and sp.verify("ds").strays == []


def test_it_appends_under_a_name_and_is_never_taken_for_done(pipe):
    for name in ("b", "a/c"):
        pipe(name.encode() * 700)
        sp.compress("-", "ds", stdin_name=name, append=True, **SMALL)
    with pytest.raises(sp.StorageError, match="already has an entry 'a/c'"):
        sp.compress("-", "ds", stdin_name="a/c", append=True, **SMALL)
    assert files.read_all("ds") == {"b": b"b" * 700, "a/c": b"a/c" * 700}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (["-", "file"], {}, "only alone"),
        ("-", {"workers": 2}, "not on a cluster"),
        ("-", {"detach": True}, "not on a cluster"),
        ("-", {"shard_size": "1GiB"}, "at most 512 MiB"),
        ("-", {"stdin_name": "../x"}, "cannot be stored under"),
        ("file", {"stdin_name": "x"}, "the source is not -"),
    ],
)
def test_misuse(pipe, source, options, message):
    pipe(b"")
    with pytest.raises(sp.UsageError, match=message):
        sp.compress(source, "ds", **options)


def test_tar_through_a_pipe(tmp_path):
    source = files.write(tmp_path / "data", {"a": samples.mixed(300_000), "b/c": b"c"})
    script = """set -eo pipefail; mkdir out
        tar c data | "$@" compress - -o ds --shard-size 64K
        "$@" cat ds stdin | tar xC out"""
    subprocess.run(["bash", "-c", script, "-", *COMMAND], check=True)
    assert files.contents_of(tmp_path / "out/data") == files.contents_of(source)


def test_memory_does_not_grow_with_the_input():
    code = """import resource, shardpress as sp
print(sp.compress('-', 'ds', device='cpu').report.size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""
    script = f'head -c 3G /dev/zero | "$0" -c "{code}"'
    size, peak_kib = map(int, subprocess.check_output(["sh", "-c", script, sys.executable]).split())
    assert size == 3 << 30 and peak_kib < 1 << 20


def test_ctrl_c_on_a_silent_pipe_leaves_no_dataset():
    with spawn([*COMMAND, "compress", "-", "-o", "ds"], stdin=subprocess.PIPE) as process:
        wait_until(lambda: os.path.exists("ds/shards"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert os.listdir("ds/shards") == [] and not os.path.exists("ds/manifest.json")


def test_an_empty_pipe_replaces_no_dataset(pipe):
    pipe(b"kept")
    sp.compress("-", "ds")
    with pytest.raises(sp.StorageError, match="was empty"):
        sp.compress("-", "ds", overwrite=True)
    assert files.read_all("ds") == {"stdin": b"kept"}
