"""When a job starts a cluster of its own, with imitated GPUs."""

from types import SimpleNamespace
from unittest import mock

import pytest

import shardpress as sp
from shardpress.api import runner
from shardpress.api.runner import Runner
from shardpress.cuda import discovery
from tests.support import files

GB = 10**9


@pytest.fixture
def imitate(monkeypatch):
    def imitate(gpus, visible=None):
        def get_count(reference):
            reference._obj.value = gpus

        nvml = SimpleNamespace(nvmlInit_v2=lambda: 0, nvmlDeviceGetCount_v2=get_count, nvmlShutdown=lambda: 0)
        monkeypatch.setattr(discovery, "ctypes", mock.Mock(wraps=discovery.ctypes, CDLL=lambda _: nvml))
        monkeypatch.setattr(discovery, "DRIVER_FILES", ["/"] if gpus else [])
        monkeypatch.setattr(discovery, "GPU_MODULES", [])
        monkeypatch.setattr(runner, "is_installed", lambda _: True)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return imitate


def starts_one(nbytes, device="auto", workers="auto"):
    return Runner.choose(device, None, workers).wants_own_cluster(nbytes)


@pytest.mark.parametrize(
    ("gpus", "visible", "count"),
    [(0, None, 0), (8, None, 8), (8, "", 0), (8, "3", 1), (8, "GPU-a, GPU-b", 2), (8, "0,-1,2", 1), (1, "0,1", 1)],
)
def test_counting(imitate, gpus, visible, count):
    imitate(gpus, visible)
    assert discovery.count_gpus() == count


@pytest.mark.gpu
def test_the_count_is_cudas():
    import cupy

    assert discovery.count_gpus() == cupy.cuda.runtime.getDeviceCount()


@pytest.mark.parametrize("gpus", [0, 1])
def test_one_gpu_or_none_gets_a_cluster_only_if_asked(imitate, gpus):
    imitate(gpus)
    assert not starts_one(10**6 * GB) and starts_one(1, workers=1)


@pytest.mark.parametrize(("gpus", "gigabytes"), [(2, 150), (4, 100), (8, 86)])
def test_several_gpus_get_one_that_repays_its_start(imitate, gpus, gigabytes):
    imitate(gpus)
    assert starts_one((gigabytes + 1) * GB) and not starts_one((gigabytes - 1) * GB)
    assert not any(starts_one(10**6 * GB, **how) for how in ({"device": "cpu"}, {"workers": 0}, {"workers": None}))


def test_without_dask_cuda_or_nvml_the_job_stays_here(imitate, monkeypatch):
    imitate(8)
    with mock.patch.object(runner, "is_installed", return_value=False):
        assert not starts_one(10**6 * GB)
    monkeypatch.setattr(discovery.ctypes, "CDLL", mock.Mock(side_effect=OSError))
    assert not starts_one(10**6 * GB)


def test_a_long_job_asks_for_a_worker_on_each_gpu(imitate, monkeypatch, tmp_path):
    imitate(2)
    monkeypatch.setattr(runner, "GPU_BYTES_PER_SECOND", 1)
    with mock.patch("shardpress.service.launch.started", side_effect=sp.ClusterError("imitated")) as started:
        with pytest.raises(sp.ClusterError, match="imitated"):
            sp.compress(files.write(tmp_path / "data", {"file": bytes(100)}), tmp_path / "ds", workers="auto")
        started.assert_called_once_with(None, "auto")
