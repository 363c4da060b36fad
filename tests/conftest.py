import os
import shutil
import subprocess
from pathlib import Path

import pytest

from shardpress.cuda.discovery import gpu_is_present

pytest.register_assert_rewrite("tests.support")

from tests.emulator import Emulator  # noqa: E402
from tests.support.backends import device_named, plan_every_frame  # noqa: E402
from tests.support.lanes import use_executor  # noqa: E402

BACKENDS = ["cpu", pytest.param("emulator", marks=pytest.mark.emulator), pytest.param("gpu", marks=pytest.mark.gpu)]
# A test's few chunks get a warp each on the emulator and a block each on a GPU. These turn that round.
OTHER_TEAMS = [
    pytest.param("emulator-blocks", marks=[pytest.mark.emulator, pytest.mark.slow]),
    pytest.param("gpu-warps", marks=pytest.mark.gpu),
]
PLANNED = [
    pytest.param("emulator-planned", marks=pytest.mark.emulator),
    pytest.param("gpu-planned", marks=pytest.mark.gpu),
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Building and emulating kernels takes minutes, so only those of the default command count as quick."""
    for item in items:
        if item.get_closest_marker("emulator") and item.path.name != "test_zstd_long_frames.py":
            item.add_marker(pytest.mark.long)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_is_present():
        pytest.skip("no NVIDIA GPU is visible")


@pytest.fixture(params=BACKENDS + OTHER_TEAMS)
def backend(request, monkeypatch):
    """A `Device`, for codecs and primitives."""
    return backend_named(request.param, monkeypatch)


@pytest.fixture(params=BACKENDS + OTHER_TEAMS + PLANNED)
def decoder(request, monkeypatch):
    """The same for `zstd`, which has one more way to decode."""
    return backend_named(request.param, monkeypatch)


def backend_named(name, monkeypatch):
    if name == "gpu-warps":  # the process has one context, which gets its count back afterwards
        monkeypatch.setattr(device_named("gpu"), "multiprocessors", 0)
    if name.endswith("planned"):
        plan_every_frame(monkeypatch.setattr)
    return device_named(name)


@pytest.fixture(params=BACKENDS)
def other_backend(request):
    return device_named(request.param, seed=1)


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    """The `device=` of a job. The emulator takes the GPU's place, with small batches so that there are many."""
    if request.param != "emulator":
        return request.param
    use_executor(monkeypatch, Emulator(), lanes=2, batch_nbytes=140_000)
    return "gpu"


@pytest.fixture
def test_data():
    if not (folder := os.environ.get("SHARDPRESS_TEST_DATA")):
        pytest.skip("SHARDPRESS_TEST_DATA does not name a folder with corpus/ and vectors/")
    return Path(folder)


@pytest.fixture(autouse=True, scope="session")
def no_surroundings(tmp_path_factory):
    """No test finds the user's own service, or looks for cloud credentials."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("shardpress.retry.DELAYS_SECONDS", (0.001,) * 6)


@pytest.fixture
def private_mounts():
    """A prefix for a command that may then mount file systems, which no other process sees."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot make a mount namespace here")
    return prefix
