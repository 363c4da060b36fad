import pytest

from shardpress.operations.compress import rounds
from shardpress.operations.snapshot import unchanged


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rounds, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def settled(monkeypatch):
    """Files count as old at once. Each change in these tests also changes a size, an inode or a time."""
    monkeypatch.setattr(unchanged, "RECENT_NS", 0)
    monkeypatch.setattr(unchanged, "RECENT_NS_IF_COARSE", 0)
