import fsspec
import pytest

import shardpress as sp
from tests.remote.conftest import s3, s3_server  # noqa: F401
from tests.support import files


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stored(tmp_path):
    """A call that writes files below `t`, stores all of `t` in `t.sp`, and opens that."""

    def store(contents, **options):
        sp.compress(files.write(tmp_path / "t", contents), "t.sp", device="cpu", **options)
        return fsspec.filesystem("shardpress", fo="t.sp")

    return store
