"""The CPU works until a GPU is ready. The emulator stands in for that."""

import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import zstandard

import shardpress as sp
from shardpress.api.runner import Runner
from shardpress.cuda import compiler
from shardpress.cuda.device import HOST, is_on_gpu
from shardpress.engine import head_start, pipeline
from shardpress.engine.head_start import HeadStart
from shardpress.integrations.convert.places import Workplace, wait_quietly
from tests.emulator import Emulator
from tests.support.lanes import use_executor
from tests.support.stock import through

DATA = (np.arange(60_000) // 7 % 101).astype(np.uint8).tobytes()
SMALL = {"chunk_size": 1024, "shard_size": 4096}


@pytest.fixture(autouse=True)
def gpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").write_bytes(DATA)
    monkeypatch.setattr(head_start, "can_try_gpu", lambda: True)
    monkeypatch.setattr(head_start.EXECUTORS, "has_started_gpu", lambda: False)
    monkeypatch.setattr(HeadStart, "_spent_seconds", 0.0)
    use_executor(monkeypatch, HOST, lanes=2, batch_nbytes=20_000)
    return use_executor(monkeypatch, Emulator(), lanes=2, batch_nbytes=20_000)


def hold_the_cpu(monkeypatch, ready_gpu):
    """The CPU's first tasks last until the GPU has started, or has failed to."""
    has_begun, is_over, launch, start = threading.Event(), threading.Event(), pipeline._launch, HeadStart._start_gpu

    def slow_launch(lane, *arguments):
        has_begun.set()
        assert lane.device is not HOST or is_over.wait(60)
        launch(lane, *arguments)

    monkeypatch.setattr(head_start, "REPAYING_SECONDS", -1.0)
    monkeypatch.setattr(pipeline, "_launch", slow_launch)
    monkeypatch.setattr(HeadStart, "_ready_gpu", lambda self: has_begun.wait(60) and ready_gpu())
    monkeypatch.setattr(HeadStart, "_start_gpu", lambda *arguments: (start(*arguments), is_over.set()))
    return lambda: (has_begun.clear(), is_over.clear())


def test_a_short_job_never_starts_the_gpu(monkeypatch):
    monkeypatch.setattr(head_start, "REPAYING_SECONDS", float("inf"))
    monkeypatch.setattr(HeadStart, "_start_gpu", lambda *_: pytest.fail("it was started"))
    assert sp.compress("file", "ds", **SMALL).report.devices == sp.verify("ds").devices == ["cpu"]


@pytest.mark.emulator
def test_asking_for_the_gpu_means_only_the_gpu():
    assert sp.compress("file", "ds", device="gpu", **SMALL).report.devices == ["emulator"]


@pytest.mark.emulator
def test_the_gpu_takes_over_a_dataset_and_its_restore(gpu, monkeypatch):
    again = hold_the_cpu(monkeypatch, lambda: gpu)
    assert sp.compress("file", "ds", **SMALL).report.devices == ["cpu", "emulator"]
    assert through("zstd -d", b"".join(path.read_bytes() for path in sorted(Path("ds/shards").glob("*.zst")))) == DATA
    again()
    assert sp.decompress("ds", "out").devices == ["cpu", "emulator"]
    assert Path("out/file").read_bytes() == DATA


@pytest.mark.emulator
@pytest.mark.parametrize("seekable", [False, True])
def test_the_gpu_takes_over_a_single_file_in_order(gpu, monkeypatch, seekable):
    """One frame is read by one device, which for so short a file is the CPU."""
    again = hold_the_cpu(monkeypatch, lambda: gpu)
    report = sp.compress("file", "file.zst", format="file", chunk_size=1024, seekable=seekable)
    assert report.devices == ["cpu", "emulator"]
    assert through("zstd -d", Path("file.zst").read_bytes()) == DATA
    again()
    assert sp.decompress("file.zst", "out").devices == (["cpu", "emulator"] if seekable else ["cpu"])
    assert Path("out").read_bytes() == DATA


@pytest.mark.emulator
def test_the_gpu_takes_over_the_short_frames_after_a_long_one(gpu, monkeypatch):
    """The long one goes to libzstd, in a run of its own."""
    monkeypatch.setattr(head_start, "START_SECONDS", 1e9)
    frames = [bytes(17 << 20), *(DATA[at : at + 1000] for at in range(0, len(DATA), 1000))]
    Path("file.zst").write_bytes(b"".join(map(zstandard.compress, frames)))
    hold_the_cpu(monkeypatch, lambda: gpu)
    assert sp.decompress("file.zst", "out").devices == ["cpu", "emulator"]
    assert Path("out").read_bytes() == b"".join(frames)


def test_the_cpu_finishes_a_job_whose_gpu_fails_to_start(monkeypatch):
    def fail():
        raise sp.DeviceError("the driver is too old")

    hold_the_cpu(monkeypatch, fail)
    dataset = sp.compress("file", "ds", **SMALL)
    assert dataset.report.devices == ["cpu"] and dataset.read("file") == DATA
    assert dataset.report.warnings == ["using the CPU, since the GPU is unusable: the driver is too old"]


@pytest.mark.parametrize(("device", "limit", "starts"), [("auto", 1, 1), ("auto", 1 << 30, 0), ("cpu", 1, 0)])
def test_a_scan_that_finds_much_starts_cuda_at_once(monkeypatch, device, limit, starts):
    started = []
    monkeypatch.setattr(head_start, "LONG_NBYTES_PER_CORE", limit)
    monkeypatch.setattr(head_start, "_in_background", started.append)
    monkeypatch.setattr(head_start, "IMMINENT_SECONDS", 0)
    sp.compress(["file", __file__], "ds", device=device)
    assert started.count(head_start.start_gpu) == starts


def test_lanes_go_on_while_cupy_is_half_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", types.ModuleType("cupy"))
    assert not is_on_gpu(np.zeros(1))


@pytest.mark.emulator
@pytest.mark.parametrize(("are_missing", "wanted"), [(True, "cpu"), (False, "gpu")])
def test_convert_does_not_wait_for_kernels_to_compile(monkeypatch, are_missing, wanted):
    asked = []

    def fill_cache_apart(architecture, sources):
        asked.extend(path.name for path in sources)
        return types.SimpleNamespace(wait=lambda: None) if are_missing else None

    monkeypatch.setattr(compiler, "fill_cache_apart", fill_cache_apart)
    monkeypatch.setattr("shardpress.engine.devices.gpu_is_present", lambda: True)
    monkeypatch.setattr(head_start, "start_gpu", lambda: types.SimpleNamespace(architecture="sm_90"))
    place = Workplace(Runner.choose("auto", None, None), True, wait_quietly).place
    assert place == wanted and "deviation.cu" in asked
