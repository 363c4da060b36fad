"""fsspec's own tests of `get`. Its other abstract tests are of writing."""

import posixpath

import fsspec
import pytest
from fsspec.tests import abstract

import shardpress as sp

WRITES = ("makedirs", "mkdir", "pipe", "rm", "touch")


class Staged:
    """The tests make their files through the file system. Those go to a folder, which is stored before a read."""

    def __init__(self, folder):
        (folder / "top").mkdir(parents=True)
        self._folder, self._dataset = folder, None

    def __getattr__(self, name):
        if name in WRITES:
            self._dataset = None
            local = fsspec.filesystem("file", auto_mkdir=True)
            return getattr(fsspec.filesystem("dir", path=str(self._folder), fs=local), name)
        if not self._dataset:
            sp.compress(self._folder / "top", self._folder / "top.sp", overwrite=True, device="cpu")
            self._dataset = fsspec.filesystem("shardpress", fo=self._folder / "top.sp")
        return getattr(self._dataset, name)


class TestGet(abstract.AbstractGetTests, abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self, tmp_path_factory):
        return Staged(tmp_path_factory.mktemp("staged"))

    @pytest.fixture
    def fs_path(self):
        return "top"

    @pytest.fixture
    def fs_join(self):
        return posixpath.join
