"""Ctrl-C stops a job whenever it comes. Each job reads a silent pipe, so one that is not stopped never ends."""

import _thread
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

import shardpress as sp
from shardpress.jobs.handle import Handle
from shardpress.jobs.local_job import LOCAL_JOBS
from shardpress.latch import Latch
from tests.support import files, samples
from tests.support.interrupts import PACKAGE, command_here, hearing_ctrl_c, interrupted_at
from tests.support.processes import COMMAND, spawn, wait_until, without_progress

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
    monkeypatch.setattr("shardpress.sources.pipe.WAKE_MILLISECONDS", 1)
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
    return files.contents_of(Path())


@contextmanager
def interrupted_in_its_sleep(then=lambda: None):
    """Python has noted the signal but sleeps on, as when it comes just before a wait, or goes to another thread."""
    wait = Latch.wait

    def interrupt():
        _thread.interrupt_main()
        then()

    timer = threading.Timer(0.02, interrupt)

    def wait_and_be_interrupted(latch, timeout=None):
        if timer.ident is None and any(latch is job.ended for job in list(LOCAL_JOBS.values())):
            timer.start()
        return wait(latch, timeout)

    with mock.patch.object(Latch, "wait", wait_and_be_interrupted), pytest.raises(KeyboardInterrupt):
        yield
    timer.join()


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.long
def test_at_every_step_from_the_call_to_the_wait(monkeypatch, name):
    with producer(monkeypatch), interrupted_in_its_sleep():  # a first call imports, which Python cannot stop cleanly
        CALLS[name]()
    others, steps, steps_in_wait = job_threads(), itertools.count(), 0
    while steps_in_wait < 12:  # twice round its loop
        with producer(monkeypatch):
            with pytest.raises(KeyboardInterrupt), interrupted_at(next(steps)) as functions:
                CALLS[name]()
            wait_until(lambda: job_threads() <= others)
        assert written() == {}, functions
        steps_in_wait += "Latch.wait" in functions and "Handle.start" not in functions


@pytest.mark.parametrize("name", CALLS)
def test_one_that_does_not_wake_the_caller(monkeypatch, name):
    monkeypatch.setattr("shardpress.cli.progress.LOG_SECONDS", 1e6)
    with producer(monkeypatch), interrupted_in_its_sleep():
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
    assert any(Path(name).parts[0] == "out" for name in before)
    monkeypatch.setattr("shardpress.latch.WAKE_SECONDS", 0.3)  # time enough to commit
    monkeypatch.setattr("shardpress.cli.progress.LOG_SECONDS", 1e6)
    with producer(monkeypatch) as pipe, interrupted_in_its_sleep(then=pipe.close):
        pipe.write(Path("part.zst").read_bytes())
        CALLS[name]()
    assert written() == before


@pytest.mark.parametrize("name", ["compress", "compress to a file", "decompress"])
def test_a_second_one_before_the_stopping_has_begun(monkeypatch, name):
    others = job_threads()
    monkeypatch.setattr(Handle, "withdraw", mock.Mock(side_effect=KeyboardInterrupt))
    with producer(monkeypatch):
        with interrupted_in_its_sleep():
            CALLS[name]()
        wait_until(lambda: job_threads() <= others)
    assert written() == {}


def test_one_at_any_step_of_cancelling_leaves_nothing_locked(monkeypatch):
    for step in itertools.count():
        with producer(monkeypatch):
            job = sp.submit("-", "ds", device="cpu")
            with suppress(KeyboardInterrupt), interrupted_at(step, (PACKAGE, threading.__file__)) as functions:
                job.cancel()
            assert job.cancel(), functions
        if not functions or "Latch.wait" in functions:
            break


def test_one_that_comes_out_of_starting_a_thread_as_another_error(monkeypatch):
    others, start = job_threads(), threading.Thread.start

    def start_and_fail(thread):
        monkeypatch.setattr(threading.Thread, "start", start)
        start(thread)
        wait_until(lambda: job_threads() - others)
        try:
            raise KeyboardInterrupt
        finally:
            threading.Lock().release()

    monkeypatch.setattr(threading.Thread, "start", start_and_fail)
    with producer(monkeypatch):
        with pytest.raises(KeyboardInterrupt):
            CALLS["command"]()
        wait_until(lambda: job_threads() <= others)
    assert written() == {}


@pytest.mark.parametrize("is_daemon", [False, True])
def test_a_job_keeps_the_interpreter_alive_only_if_its_caller_would(monkeypatch, is_daemon):
    others = job_threads()
    with producer(monkeypatch) as pipe:
        caller = threading.Thread(target=CALLS["compress"], daemon=is_daemon)
        caller.start()
        assert [thread.daemon for thread in wait_until(lambda: job_threads() - others)] == [is_daemon]
        pipe.close()
        caller.join()


def test_a_submitted_pipe_ends_though_nobody_waits(monkeypatch):
    with producer(monkeypatch) as pipe:
        job = sp.submit("-", "ds", device="cpu")
        pipe.write(b"all")
        pipe.close()
        wait_until(lambda: job.status == "done")
    assert files.read_all("ds") == {"stdin": b"all"}


def test_one_in_result_leaves_the_job_running(monkeypatch):
    with producer(monkeypatch) as pipe:
        job = sp.submit("-", "ds", device="cpu")
        with interrupted_in_its_sleep():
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
        assert without_progress(process.stderr.read()) == "interrupted: nothing was committed\n"
    assert written() == {}


LATE_SIGNAL = """
import os, signal, sys, time
import shardpress as sp
from shardpress.cli import main, running

def replace(source, dest, real=os.replace):
    if is_commit := dest.endswith(("manifest.json", "file.zst")):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep({before})
    real(source, dest)
    time.sleep({after} * is_commit)

signal.signal(signal.SIGINT, signal.default_int_handler)
os.replace, running.STOP_SECONDS, running.LOOK_SECONDS = replace, {patience}, 1
{call}
"""


def interrupted_in_the_commit(dest, call="main()", before=0.3, after=0, patience=60, **options):
    files.write(Path(), {"old": b"1", "new": b"2"})
    sp.compress("old", dest, format="auto")
    code = LATE_SIGNAL.format(before=before, after=after, patience=patience, call=call)
    return files.python("-c", code, "compress", "new", "-o", dest, "--overwrite", "--device=cpu", cwd=".", **options)


@pytest.mark.parametrize("dest", ["ds", "file.zst"])
def test_one_that_comes_too_late_leaves_the_status_at_0_and_says_so(dest):
    run = interrupted_in_the_commit(dest)
    assert run.returncode == 0 and f"{dest}' was committed" in run.stderr and run.stdout.startswith("Compressed")
    assert sp.verify(dest, against="new").ok


@pytest.mark.parametrize(
    ("before", "after", "status", "message", "name"),
    [(0, 100, 0, "the dataset was committed", "new"), (100, 0, 130, "may or may not take effect", "old")],
)
def test_storage_that_hangs_around_the_commit(before, after, status, message, name):
    run = interrupted_in_the_commit("ds", before=before, after=after, patience=0.5)
    assert (run.returncode, sp.open("ds").names) == (status, [name]) and message in run.stderr


@pytest.mark.parametrize("dest", ["ds", "file.zst"])
def test_the_status_stays_0_though_the_reader_of_the_output_is_gone(dest):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        assert interrupted_in_the_commit(dest, capture_output=False, stdout=pipe, stderr=pipe).returncode == 0


def test_in_python_one_that_comes_too_late_has_a_note():
    run = interrupted_in_the_commit("ds", call="sp.compress('new', 'ds', overwrite=True, device='cpu')")
    assert "KeyboardInterrupt\nIt was too late to cancel" in run.stderr and sp.open("ds").names == ["new"]
