import pytest

import shardpress as sp
from shardpress.api.doctor import run_checks
from shardpress.cuda import discovery
from shardpress.engine.sizing import size_for_gpu
from shardpress.sizes import GIB, MIB


@pytest.fixture
def unusable_gpu(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(discovery, "DRIVER_FILES", ("/",))
    monkeypatch.setattr(discovery, "GPU_MODULES", ("cupy_is_absent",))


def test_an_unusable_gpu_is_never_passed_over_silently(unusable_gpu, tmp_path, caplog):
    report = sp.compress(__file__, tmp_path / "ds").report
    assert report.devices == ["cpu"]
    assert "the GPU is unusable: cupy_is_absent" in report.warnings[0] and "cu12 or cu13" in caplog.text
    assert [check.name for check in run_checks() if check.status == "failed"] == ["cuda"]
    assert sp.verify(tmp_path / "ds", device="cpu").warnings == []


@pytest.mark.parametrize("workers", [None, 1])
def test_asking_for_a_gpu_never_falls_back(tmp_path, monkeypatch, workers):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(sp.DeviceError, match="no GPU is visible"):
        sp.compress(__file__, tmp_path / "ds", device="gpu", workers=workers)
    assert not (tmp_path / "ds").exists()


@pytest.mark.parametrize(
    ("cores", "free", "expected"),
    [
        (64, 80 * GIB, (16, 64 * MIB)),
        (1, 80 * GIB, (2, 64 * MIB)),
        (16, 4 * GIB, (16, 16 * MIB)),
        (16, 3 * GIB, (16, 8 * MIB)),
        (16, 0, (1, MIB)),
    ],
)
def test_smaller_cards_get_smaller_batches(cores, free, expected):
    assert size_for_gpu(cores, free)[:2] == expected
