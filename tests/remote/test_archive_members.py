"""The modes and links in tar and zip archives."""

import io
import os
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest

import shardpress as sp
from tests.remote.modes import mode_of, modes_below
from tests.support import files


def pack(kind, prefix="", folder="data"):
    """Packs a folder as the stock tools do, and gives the options that name the archive."""
    if kind == "tar":
        with tarfile.open("a.tar", "w") as archive:
            archive.add(folder, prefix or folder)
    else:
        with zipfile.ZipFile("a.zip", "w") as archive:
            for path in (Path(folder), *Path(folder).rglob("*")):
                archive.write(path)
    return {"storage_options": {"fo": f"a.{kind}"}}


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize(
    ("path", "mode"), [("data/big", 0o600), ("data/big", 0o640), ("data/sub", 0o700), ("data", 0o700)]
)
def test_a_private_member_gives_a_private_dataset_and_keeps_its_mode(kind, path, mode):
    os.chmod(path, mode)
    report = sp.compress(f"{kind}://data", "ds", **pack(kind)).report
    assert modes_below("ds") == {0o600, 0o700} and report.private_like.rstrip("/") == f"{kind}://{path}"
    sp.decompress("ds", "out")
    assert mode_of(f"out/{path}") == mode and mode_of("out/data/x.tmp") == 0o644


@pytest.mark.parametrize("kind", ["tar", "zip"])
@pytest.mark.parametrize(("private", "mode"), [(None, 0o644), ("member", 0o600), ("archive", 0o600)])
def test_output_is_as_private_as_the_member_and_the_archive(kind, private, mode):
    os.chmod("data/big", mode if private == "member" else 0o644)
    options = pack(kind)
    os.chmod(f"a.{kind}", mode if private == "archive" else 0o644)
    sp.compress(f"{kind}://data/big", "big.gz", format="file", **options)
    sp.compress(f"{kind}://", "ds", **options)
    assert mode_of("big.gz") == mode_of("ds/manifest.json") == mode


def test_a_private_folder_counts_if_it_is_walked():
    os.chmod("data/sub", 0o700)
    os.symlink("sub/empty", "data/link")
    options = pack("tar")
    sp.compress("tar://data/*/empty", "matched", **options)
    sp.compress("tar://data", "linked", exclude="sub", **options)
    sp.compress("tar://data", "excluded", exclude=["sub", "link"], **options)
    sp.compress("tar://", "whole", **pack("tar", ".", "data/sub"))
    assert [mode_of(name) for name in ("matched", "linked", "excluded", "whole")] == [0o700, 0o700, 0o755, 0o700]


@pytest.mark.parametrize("url", ["zip://a", "zip://::a.zip", "tar://a::a.tar"])
def test_a_url_without_its_archive_is_refused(url):
    with pytest.raises(sp.UsageError, match="storage option `fo`"):
        sp.compress(url, "ds")


def test_a_zip_from_windows_has_no_modes():
    with zipfile.ZipFile("a.zip", "w") as archive:
        info = zipfile.ZipInfo("a")
        info.create_system = 0
        archive.writestr(info, b"a")
    assert not sp.compress("zip://a", "ds", storage_options={"fo": "a.zip"}).entry("a").has_mode
    assert modes_below("ds") == {0o644, 0o755}


def test_a_link_to_a_file_has_its_bytes_and_mode(data):
    os.chmod("data/big", 0o600)
    os.symlink("big", "data/soft")
    os.link("data/big", "data/hard")
    sp.compress(["tar://data/soft", "tar://data/h*"], "ds", **pack("tar"))
    sp.decompress("ds", "out")
    assert files.contents_of(Path("out")) == dict.fromkeys(["soft", "hard"], data["data/big"])
    assert mode_of("out/soft") == mode_of("out/hard") == mode_of("ds/manifest.json") == 0o600


@pytest.mark.parametrize("target", ["absent", "sub", "link", "/big"])
def test_a_link_that_leads_to_no_file_stays_a_link(target):
    os.symlink(target, "data/link")
    sp.compress("tar://data", "ds", **(options := pack("tar")))
    sp.decompress("ds", "out")
    assert os.readlink("out/data/link") == target and sp.verify("ds", against="tar://data", **options).ok
    with pytest.raises(sp.StorageError, match="no file, nor a link that leads to one"):
        sp.compress("tar://data/link", "link.gz", format="file", **options)


def test_a_link_in_a_zip_stays_a_link():
    with zipfile.ZipFile("a.zip", "w") as archive:
        info = zipfile.ZipInfo("link")
        info.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(info, b"absent")
    assert sp.compress("zip://", "ds", storage_options={"fo": "a.zip"}).entry("link").target == "absent"


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_a_hard_link_without_its_file_or_a_fifo_is_refused(kind):
    with tarfile.open("a.tar", "w") as archive:
        info = tarfile.TarInfo("odd")
        info.type, info.linkname = kind, "absent"
        archive.addfile(info, io.BytesIO())
    for source in ("tar://", "tar://odd"):
        with pytest.raises(sp.StorageError, match="odd': it is no file or folder"):
            sp.compress(source, "ds", storage_options={"fo": "a.tar"})
