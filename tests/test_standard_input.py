"""Standard input, or a command's output, as a source."""

import gzip
import io
import lzma
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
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


NOTHING = [b"", bytes(1024), bytes(10240), gzip.compress(b""), gzip.compress(bytes(10240)), lzma.compress(bytes(10240))]
NOTHING.append(subprocess.check_output(["tar", "c", "--no-recursion", "."]))  # as of a disk that is not mounted


@pytest.mark.parametrize("data", NOTHING, ids=range(len(NOTHING)))
def test_what_a_failed_producer_leaves_replaces_nothing_and_takes_no_name(pipe, tmp_path, data):
    for dest in ("ds", "file.zst"):
        pipe(b"kept")
        sp.compress("-", dest, format="auto")
    before = files.contents_of(tmp_path)
    for dest, mode in [("ds", "overwrite"), ("file.zst", "overwrite"), ("ds", "append"), ("new", "append")]:
        pipe(data)
        with pytest.raises(sp.StorageError, match=r"was (an )?empty"):
            sp.compress("-", dest, format="auto", stdin_name="day2" if mode == "append" else None, **{mode: True})
    assert files.contents_of(tmp_path) == before


@pytest.mark.parametrize("data", [b"\0", bytes(1000), bytes(32768) + b"CD001".ljust(2048), bytes(1 << 20)], ids=len)
def test_other_zeros_are_data(pipe, data):
    pipe(data)
    assert sp.compress("-", "ds", append=True).read("stdin") == data


def test_a_command_as_the_source(tmp_path):
    source = files.write(tmp_path / "data", {"a": samples.mixed(300_000), "b/c": b"c"})
    for dest in (["ds", "--stdin-name", "data.tar"], ["data.tar.gz"]):
        subprocess.run([*COMMAND, "compress", "--from-command", "tar c data | cat", "-o", *dest], check=True)
    assert gzip.decompress((tmp_path / "data.tar.gz").read_bytes()) == sp.open("ds").read("data.tar")
    subprocess.run("mkdir out && tar xf data.tar.gz -C out", shell=True, check=True)
    assert files.contents_of(tmp_path / "out/data") == files.contents_of(source)


@pytest.mark.parametrize("dest", ["ds", "file.zst"])
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("(seq 3000; exit 3) | cat", "exited with status 3"),
        ("seq 3000; exec >&-; sleep 0.3; exit 1", "exited with status 1"),
        ("seq 3000; kill -9 $$", "was killed"),
        ("no-such-program --password=secret", "exited with status 127"),
    ],
)
def test_a_command_that_fails_commits_nothing(tmp_path, dest, command, message):
    options = {"format": "auto", "overwrite": True, **(SMALL if dest == "ds" else {})}
    sp.compress(None, dest, from_command="echo kept", **options)
    before = files.contents_of(tmp_path)
    with pytest.raises(sp.StorageError, match=message) as caught:
        sp.compress(None, dest, from_command=command, **options)
    assert files.contents_of(tmp_path) == before and "secret" not in str(caught.value)


def test_the_status_after_a_failed_command_is_1():
    run = subprocess.run([*COMMAND, "compress", "--from-command", "tar c typo", "-o", "ds"], capture_output=True)
    assert run.returncode == 1 and b"tar: typo" in run.stderr and not os.path.exists("ds/manifest.json")


@pytest.mark.parametrize("dest", ["ds", "file.zst"])
def test_a_job_that_is_refused_does_not_run_its_command(dest):
    sp.compress(None, dest, format="auto", from_command="echo kept")
    with pytest.raises(sp.StorageError, match="already"):
        sp.compress(None, dest, format="auto", from_command="touch ran")
    with pytest.raises(sp.UsageError, match="takes the place of the sources"):
        sp.compress("file", dest, format="auto", from_command="touch ran")
    assert not os.path.exists("ran")


def test_cancelling_ends_the_command_and_its_children(tmp_path):
    job = sp.submit(None, "ds", from_command="sh -c 'echo $$ > draft; mv draft pid; exec sleep 1000' | cat")
    wait_until((tmp_path / "pid").exists)
    child = psutil.Process(int((tmp_path / "pid").read_text()))
    assert job.cancel()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)
    assert files.contents_of(tmp_path / "ds") == {}
