"""Ctrl-C stops a job whenever it comes. Each job reads a silent pipe, so one that is not stopped never ends."""

import _thread
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.interrupts import command_here, hearing_ctrl_c, interrupted_at
from tests.support.processes import COMMAND, spawn, wait_until

CALLS = {
    "compress": lambda: sp.compress("-", "out", overwrite=True, device="cpu"),
    "compress to a file": lambda: sp.compress("-", "out", format="file", overwrite=True, device="cpu"),
    "decompress": lambda: sp.decompress("-", "out", overwrite=True, device="cpu"),
    "command": lambda: command_here("compress", "-", "-o", "out", "--overwrite", "--device=cpu"),
    "quiet command": lambda: command_here("decompress", "-", "-o", "out", "--overwrite", "--device=cpu", "--quiet"),
}


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shardpress.coordinator.pipe.WAKE_MILLISECONDS", 1)
    with hearing_ctrl_c():
        yield


@contextmanager
def producer(monkeypatch):
    """The writing end of standard input."""
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield pipe


def job_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("shardpress-job")}


def written():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def interrupt_without_waking(then=lambda: None):
    """Python has noted the signal but sleeps on, as when it comes just before a wait, or goes to another thread."""
    others = job_threads()

    def interrupt():
        wait_until(lambda: job_threads() - others)
        time.sleep(0.1)  # the caller falls asleep
        _thread.interrupt_main()
        then()

    threading.Thread(target=interrupt).start()


@pytest.mark.parametrize("name", CALLS)
def test_at_every_step_from_the_call_to_the_wait(monkeypatch, name):
    others, steps, steps_in_wait = job_threads(), itertools.count(), 0
    while steps_in_wait < 12:  # twice round its loop
        with producer(monkeypatch):
            with pytest.raises(KeyboardInterrupt), interrupted_at(next(steps)) as functions:
                CALLS[name]()
            wait_until(lambda: job_threads() <= others)
        assert written() == {}, functions
        steps_in_wait += "Latch.wait" in functions and "PendingJob.start" not in functions


@pytest.mark.parametrize("name", CALLS)
def test_one_that_does_not_wake_the_caller(monkeypatch, name):
    monkeypatch.setattr("shardpress.cli.progress.LOG_SECONDS", 1e6)
    with producer(monkeypatch), pytest.raises(KeyboardInterrupt):
        interrupt_without_waking()
        CALLS[name]()
    assert written() == {}


@pytest.mark.parametrize("name", CALLS)
def test_one_that_also_ends_the_producer_replaces_nothing(monkeypatch, name):
    Path("part").write_bytes(samples.mixed(5000))
    sp.compress("part", "part.zst", format="file", device="cpu")
    with producer(monkeypatch) as pipe:
        pipe.write(Path("part.zst").read_bytes() * 2)
        pipe.close()
        CALLS[name]()
    before = written()
    assert any(path.parts[0] == "out" for path in before)
    with producer(monkeypatch) as pipe, pytest.raises(KeyboardInterrupt):
        pipe.write(Path("part.zst").read_bytes())
        interrupt_without_waking(then=pipe.close)
        CALLS[name]()
    assert written() == before


def test_a_submitted_pipe_ends_though_nobody_waits(monkeypatch):
    with producer(monkeypatch) as pipe:
        job = sp.submit("-", "ds", device="cpu")
        pipe.write(b"all")
        pipe.close()
        wait_until(lambda: job.status == "done")
    assert files.read_all("ds") == {"stdin": b"all"}


def test_one_in_result_leaves_the_job_running(monkeypatch):
    with producer(monkeypatch) as pipe:
        interrupt_without_waking()
        job = sp.submit("-", "ds", device="cpu")
        with pytest.raises(KeyboardInterrupt):
            job.result()
        pipe.write(b"all")
        pipe.close()
        assert job.result().read("stdin") == b"all"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_comes_several_times(number):
    """`timeout` signals the process and then its group, and other launchers pass on what a terminal sent to all."""
    with spawn([*COMMAND, "compress", "-", "-o", "ds"], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_until(lambda: os.path.exists("ds/shards"))
        for _ in range(20):
            process.send_signal(number)
            time.sleep(0.0001)
        wait_until(lambda: process.poll() is not None)
        assert process.returncode in (130, -number)  # Python gives up its handlers as it exits
        assert process.stderr.read() == ""
    assert written() == {}
