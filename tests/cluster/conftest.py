import dask
import pytest

import shardpress as sp
from tests.support import files, samples
from tests.support.processes import Service, wait_until


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`large` has forty shards of 16 KiB."""
    contents = {"large": samples.mixed(40 * 16384, 1), "small": samples.mixed(3000, 2)}
    monkeypatch.chdir(files.write(tmp_path, contents))


@pytest.fixture(autouse=True, scope="module")
def no_default_client_afterwards():
    """Dask keeps asking for a default client unless its clients close in order, which lost ones and workers' do not."""
    yield
    dask.config.config.pop("scheduler", None)


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("service"), DASK_SHARDPRESS__THREADS_PER_WORKER="2") as service:
        yield service


@pytest.fixture
def service(shared_service):
    wait_until(lambda: sum(v for key, v in shared_service.metrics().items() if key[0].endswith("worker_usable")) == 2)
    yield shared_service
    shared_service.cues.clear()


@pytest.fixture
def client(service):
    with sp.connect(scheduler_file=service.facts["scheduler_file"]) as client:
        yield client
