import pytest

from tests.emulator import Emulator
from tests.support.lanes import use_executor


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def place(backend, monkeypatch):
    """Where arrays lie. The emulator gets small batches, which end inside rows and items."""
    if isinstance(backend, Emulator):
        use_executor(monkeypatch, backend, lanes=2, batch_nbytes=4000, is_default_gpu=False)
    return backend
