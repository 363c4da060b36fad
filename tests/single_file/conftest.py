import pytest

import shardpress as sp


@pytest.fixture
def read(tmp_path, device):
    """From a file's bytes to its content and the report."""

    def read(stored):
        (tmp_path / "stored").write_bytes(stored)
        report = sp.decompress(tmp_path / "stored", tmp_path / "content", overwrite=True, device=device)
        return (tmp_path / "content").read_bytes(), report

    return read


@pytest.fixture
def write(tmp_path):
    """From content to a file's bytes. A suffix may say that it is seekable."""

    def write(content, suffix, device="cpu", **options):
        (tmp_path / "source").write_bytes(content)
        dest = tmp_path / f"written{suffix}"
        options.setdefault("seekable", "seekable" in suffix)
        report = sp.compress(tmp_path / "source", dest, format="file", overwrite=True, device=device, **options)
        assert (report.size, report.stored_size) == (len(content), dest.stat().st_size)
        return dest.read_bytes()

    return write
