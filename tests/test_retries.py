"""Errors that pass: of storage, and of device memory."""

import errno
import os

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import shardpress as sp
from shardpress.engine.progress import Tracker
from shardpress.errors import DeviceMemoryError, PoisonedDeviceError
from shardpress.storage import local
from tests.emulator import Emulator
from tests.support import files, samples
from tests.support.lanes import use_executor
from tests.support.processes import wait_until
from tests.support.steps import SMALL, fail_natively, failing_with

DATA = samples.mixed(3000)


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"data": DATA}))


def failing_at(calls, function, code=errno.ESTALE):
    numbers = iter(range(10**6))
    return lambda *given, **more: (failing_with(code) if next(numbers) in calls else function)(*given, **more)


@pytest.mark.parametrize(("module", "name"), [(os, "fsync"), (os, "link"), (os, "replace")])
def test_a_failure_of_any_one_call_is_overcome(monkeypatch, quick_retries, module, name):
    function = getattr(module, name)
    for call in range(100):
        monkeypatch.setattr(module, name, failing_at({call}, function))
        report = sp.compress("data", dest := f"ds{call}", **SMALL).report
        assert sp.verify(dest).strays == [] and sp.open(dest).info()["generation"] == 1
        if not report.warnings:
            break
    assert 3 <= call < 99


def test_a_failed_read_of_a_source_is_overcome(monkeypatch, quick_retries):
    fail_natively(monkeypatch, "read_part", errno.ESTALE, once=True)
    assert "trying again" in sp.compress("data", "ds", **SMALL).report.warnings[0]
    assert sp.open("ds").read("data") == DATA


def test_the_waits_grow_and_then_it_gives_up(monkeypatch):
    waits = []
    monkeypatch.setattr(Tracker, "sleep", lambda self, seconds: waits.append(seconds))
    fail_natively(monkeypatch, "read_part", errno.ETIMEDOUT)
    with pytest.raises(sp.StorageError, match=r"timed out \(tried 7 times\)"):
        sp.compress("data", "ds")
    assert waits == sorted(waits) and len(waits) == 6 and 10 < sum(waits) < 21


def test_a_lasting_error_is_not_retried(monkeypatch):
    fail_natively(monkeypatch, "read_part", errno.EACCES)
    with pytest.raises(sp.StorageError, match=r"Permission denied$"):
        sp.compress("data", "ds")


def test_cancel_ends_a_wait(monkeypatch, caplog):
    monkeypatch.setattr("shardpress.retry.DELAYS_SECONDS", [10**6])
    fail_natively(monkeypatch, "read_part", errno.ESTALE)
    job = sp.submit("data", "ds")
    wait_until(lambda: "trying again" in caplog.text)
    assert sp.get_job(job.id).cancel()


@pytest.mark.parametrize("kind", ["compress", "verify"])
def test_a_job_on_a_single_file_reports_its_retries_while_opening(monkeypatch, quick_retries, kind):
    sp.compress("data", "data.zst", format="file")
    sp.decompress("data.zst", url := f"memory://{kind}/data", overwrite=True)
    monkeypatch.setattr(MemoryFileSystem, "info", failing_at({0}, MemoryFileSystem.info, errno.ETIMEDOUT))
    report = sp.compress(url, "new.zst", format="file") if kind == "compress" else sp.verify("data.zst", against=url)
    assert "trying again" in "".join(report.warnings)


def test_reads_are_retried(monkeypatch, quick_retries):
    sp.compress("data", "ds", **SMALL)
    monkeypatch.setattr(local, "read_at", failing_at({0, 2, 7}, local.read_at))
    assert sp.open("ds").read("data") == DATA


class SmallDevice(Emulator):
    room = 1 << 30

    def empty(self, nbytes):
        if nbytes > self.room:
            raise DeviceMemoryError("the GPU is out of memory")
        return super().empty(nbytes)


@pytest.mark.emulator
def test_a_device_that_is_out_of_memory_gets_smaller_batches_for_a_while(tmp_path, monkeypatch, quick_retries):
    executor = use_executor(monkeypatch, device := SmallDevice(), lanes=2, batch_nbytes=4 << 20)
    files.write(tmp_path, {"data": bytes(1 << 20) + DATA})
    device.room = 600_000  # only the scratch of the smallest batch fits
    assert "out of memory" in sp.compress("data", "ds", chunk_size="64KiB", device="gpu").report.warnings[0]
    assert sp.verify("ds", against="data", device="gpu").warnings == []
    device.room = 0
    monkeypatch.setattr(executor.pool, "_shrunk_until", 0)
    with pytest.raises(sp.DeviceError, match=r"out of memory \(tried"):
        sp.compress("data", "other", device="gpu")
    monkeypatch.setattr(executor.pool, "_shrunk_until", 0)
    with executor.lane() as lane:
        assert lane.batch_nbytes == 4 << 20


@pytest.mark.parametrize(("status", "kind"), [(700, PoisonedDeviceError), (2, DeviceMemoryError), (1, sp.DeviceError)])
def test_cuda_statuses(status, kind):
    library = pytest.importorskip("shardpress.cuda.library")
    assert type(library.error_for(status, "")) is kind
