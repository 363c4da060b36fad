"""Sources, datasets and single files on FTP and SFTP servers, on loopback."""

import gc
import gzip
import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardpress as sp
from shardpress.formats.dataset import layout
from shardpress.storage.remote import connections, remote_at
from shardpress.storage.remote.options import StorageOptions
from tests.remote.modes import mode_of, modes_below
from tests.remote.servers import PASSWORD, FtpServer, SftpServer
from tests.support import files
from tests.support.processes import wait_until

pytestmark = pytest.mark.long

MANY = {f"many/{number:02}": random.Random(number).randbytes(20_000) for number in range(12)} | {"many/.dot": b"."}
SEVERAL_SHARDS = {"chunk_size": 16384, "shard_size": 65536, "device": "cpu"}
SERVERS = {"ftp": FtpServer, "ftp-with-only-list": lambda root: FtpServer(root, ("MLSD", "MLST")), "sftp": SftpServer}


@pytest.fixture(params=SERVERS)
def server(request, tmp_path):
    """It serves the test's own folder."""
    server = SERVERS[request.param](tmp_path)
    server.on = {"storage_options": server.options}
    yield server
    server.stop()


def remote_of(server, **options):
    return remote_at(f"{server.url}/data", StorageOptions(server.options | options))


def test_a_folder_is_stored_on_its_own_server_through_one_connection(server, tmp_path):
    files.write(tmp_path, MANY)
    (tmp_path / "many/empty").mkdir()
    dest, options = f"{server.url}/new/ds[1]", SEVERAL_SHARDS | server.on
    assert "only one job at a time" in sp.compress(f"{server.url}/many", dest, **options).report.warnings[-1]
    sp.decompress(dest, "out", **server.on)
    assert files.contents_of(tmp_path / "out") == MANY and (tmp_path / "out/many/empty").is_dir()
    assert len(server.sessions) == 1


def test_a_dataset_is_grown_replaced_and_found_damaged(server, data):
    dest = f"{server.url}/ds"
    sp.compress("data/sub", dest, **server.on)
    assert sp.compress("data/big", dest, append=True, **server.on).read("big", 5000, 9) == data["data/big"][5000:5009]
    dataset = sp.compress("data", dest, overwrite=True, chunk_size=512, **server.on)
    assert files.read_all("ds") == data and sp.verify(dest, **server.on).strays == []
    os.truncate(next(Path("ds/shards").glob("*.zst")), 10)
    with pytest.raises(sp.DamageError):
        dataset.read("data/big", 8000, 10)


def test_ranges_of_a_long_file(server, tmp_path):
    files.write(tmp_path, {"long": (long := random.Random(0).randbytes(8 << 20))})
    remote = remote_of(server)
    for offset in (0, 70_000, len(long) - 5, len(long), len(long) + 1):
        assert remote.read("/long", offset, 10) == long[offset : offset + 10]
    assert remote.read("/absent", 0, 10) is None and remote.stat("/absent/deeper") is None
    assert len(server.sessions) == 1


@pytest.mark.parametrize("server", ["ftp"], indirect=True)
def test_a_file_that_is_replaced_as_it_is_asked_for_is_read_whole(server):
    server.before_download = lambda: Path("data/x.tmp").write_bytes(b"longer")
    assert remote_of(server).read("/data/x.tmp", 0, 100) == b"longer"


def test_a_single_file_replaces_another_only_once_it_is_whole(server, data, tmp_path, monkeypatch):
    monkeypatch.setattr("shardpress.storage.remote.filesystem.UPLOAD_PART_NBYTES", 100)
    sp.compress(f"{server.url}/data/big", f"{server.url}/to/big.gz", format="file", **server.on)
    packed = Path("to/big.gz").read_bytes()
    assert gzip.decompress(packed) == data["data/big"]
    files.write(tmp_path, kept := {"to/cut.gz": packed[:-1], "to/out[1]": b"old", "to/out1": b"neighbour"})
    with pytest.raises(sp.DamageError, match="cut short"):
        sp.decompress(f"{server.url}/to/cut.gz", f"{server.url}/to/out[1]", overwrite=True, **server.on)
    assert {f"to/{name}": content for name, content in files.contents_of(tmp_path / "to").items()} == kept | {
        "to/big.gz": packed
    }
    sp.decompress(f"{server.url}/to/big.gz", f"{server.url}/to/out[1]", overwrite=True, **server.on)
    assert Path("to/out[1]").read_bytes() == data["data/big"]


def test_private_sources_give_private_output_on_a_server(server):
    if isinstance(server, SftpServer):
        server.chmod = "refused"  # so only the mode that a file is created with can make it private
    os.chmod("data/big", 0o640)
    dataset = sp.compress("data", f"{server.url}/new/ds", **server.on).report
    single = sp.compress("data/big", f"{server.url}/to/a b.gz", format="file", **server.on)
    sp.decompress("to/a b.gz", f"{server.url}/to/a", **server.on)
    assert modes_below("new/ds") == {0o600, 0o700} and mode_of("to/a b.gz") == mode_of("to/a") == 0o600
    assert mode_of("new") == mode_of("to") == 0o755
    for report in (dataset, single):
        assert (report.private_to, report.private_like) == ("owner", os.path.abspath("data/big"))
        assert not any("private" in warning for warning in report.warnings)


def test_public_sources_give_public_output_on_a_server(server):
    os.umask(0)
    assert sp.compress("data", f"{server.url}/ds", **server.on).report.private_to is None
    assert modes_below("ds") == {0o644, 0o755}


def test_a_private_dataset_stays_private_when_it_is_grown_repaired_or_replaced(server):
    os.chmod("data/big", 0o600)
    sp.compress("data/big", dest := f"{server.url}/ds", **server.on)
    sp.compress("data/sub", dest, append=True, **server.on)
    assert modes_below("ds") == {0o600, 0o700}
    os.unlink("ds/manifest.json")
    sp.repair(dest, **server.on)
    assert mode_of("ds/manifest.json") == 0o600
    sp.compress("data/sub", dest, overwrite=True, **server.on)
    assert modes_below("ds") == {0o600, 0o700}


def test_the_shards_of_an_earlier_run_are_made_private(server):
    os.chmod("data/big", 0o600)
    sp.compress("data/big", dest := f"{server.url}/ds", **server.on)
    os.unlink("ds/manifest.json")
    for path in [*Path("ds", layout.PAGES).iterdir(), *Path("ds", layout.COMMITS).iterdir()]:
        path.unlink()
    shards = set(Path("ds", layout.SHARDS).iterdir())
    for path in shards:
        path.chmod(0o644)
    sp.compress("data/big", dest, **server.on)
    assert set(map(mode_of, shards)) == {0o600}


@pytest.mark.parametrize("chmod", ["done", "refused", "ignored"])
@pytest.mark.parametrize("form", ["dataset", "file"])
def test_a_server_that_sets_the_modes_gives_a_warning(server, chmod, form):
    server.chmod, server.creates_with_mode = chmod, False
    os.chmod("data/big", 0o600)
    result = sp.compress("data/big", f"{server.url}/out.gz", format=form, **server.on)
    report = result.report if form == "dataset" else result
    warnings = [warning for warning in report.warnings if "could not be made as private as" in warning]
    assert (len(warnings), report.private_to) == ((0, "owner") if chmod == "done" else (1, None))
    assert PASSWORD not in str(warnings) and sp.verify("out.gz", against="data/big").ok


def test_a_private_file_is_replaced_by_a_private_one(server):
    Path("a.gz").touch(0o600)
    sp.compress("data/big", f"{server.url}/a.gz", format="file", overwrite=True, **server.on)
    assert os.stat("a.gz").st_mode & 0o777 == 0o600 and sp.verify("a.gz", against="data/big").ok


@pytest.mark.parametrize(("path", "mode"), [("data/big", 0o640), ("data/sub", 0o700), ("data", 0o700)])
def test_a_private_source_gives_a_private_dataset_and_keeps_its_mode(server, path, mode):
    os.chmod("data/x.tmp", 0o755)
    os.chmod(path, mode)
    assert PASSWORD not in sp.compress(f"{server.url}/data", "ds", **server.on).report.private_like
    sp.decompress("ds", "out")
    assert modes_below("ds") == {0o600, 0o700} and (mode_of(f"out/{path}"), mode_of("out/data/x.tmp")) == (mode, 0o755)


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_single_file_is_as_private_as_its_source(server, mode):
    os.chmod("data/big", mode)
    sp.compress(f"{server.url}/data/big", "big.gz", format="file", **server.on)
    sp.decompress(f"{server.url}/big.gz", "big", **server.on)
    assert mode_of("big.gz") == mode_of("big") == mode


@pytest.mark.parametrize("server", ["sftp"], indirect=True)
def test_a_private_archive_on_a_server_gives_a_private_dataset(server):
    with tarfile.open("a.tar", "w") as archive:
        archive.add("data")
    os.chmod("a.tar", 0o600)
    sp.compress("tar://data", "ds", storage_options={"fo": f"{server.url}/a.tar", "target_options": server.options})
    assert modes_below("ds") == {0o600, 0o700}


@pytest.mark.parametrize("server", ["sftp"], indirect=True)
def test_a_link_into_a_private_folder_gives_a_private_dataset(server):
    os.chmod("data/sub", 0o700)
    os.symlink("sub/empty", "data/link")
    sp.compress(f"{server.url}/data", "ds", exclude="sub", **server.on)
    assert modes_below("ds") == {0o600, 0o700}


@pytest.mark.parametrize("server", ["ftp", "sftp"], indirect=True)
def test_files_keep_their_times_and_a_link_gives_its_file(server, data):
    os.utime("data/big", (0, 1_700_000_000))
    os.symlink("big", "data/link")
    assert sp.compress(f"{server.url}/data", "ds", **server.on).report.warnings == []
    sp.decompress("ds", "out")
    assert os.stat("out/data/big").st_mtime == 1_700_000_000 and Path("out/data/link").read_bytes() == data["data/big"]


@pytest.mark.parametrize("server", ["ftp-with-only-list", "sftp"], indirect=True)
def test_a_link_that_cannot_be_followed_is_named(server):
    os.symlink("sub", "data/link")
    with pytest.raises(sp.StorageError, match="data/link': it is no file or folder"):
        sp.compress(f"{server.url}/data", "ds", **server.on)
    assert "data/big" in sp.compress(f"{server.url}/data", "ds", exclude="link", **server.on)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(server):
    server.forbidden.add("sub")
    with pytest.raises(
        sp.StorageError, match=r"cannot list '.*data/sub': .*(Permission denied|failed to open)"
    ) as failure:
        sp.compress(f"{server.url}/data", "ds", **server.on)
    assert PASSWORD not in str(failure.value)


def test_a_wrong_password_is_tried_once_and_not_shown(server):
    with pytest.raises(sp.StorageError, match=r"cannot open .*Authentication failed\.$") as failure:
        sp.compress(server.url.replace(PASSWORD, "hidden-typo") + "/data", "ds", **server.on)
    assert "hidden" not in str(failure.value)


def test_a_connection_that_the_server_has_closed_is_opened_again(server, data, quick_retries):
    dataset = sp.compress("data", f"{server.url}/ds", **server.on)
    server.hang_up()
    assert dataset.read("data/big") == data["data/big"] and len(server.sessions) == 2


def test_connections_that_are_no_longer_kept_are_closed(server, monkeypatch):
    monkeypatch.setattr(connections, "KEPT_CONNECTIONS", 1)
    monkeypatch.setattr(connections, "_caches", [])
    connections._start_afresh()
    for timeout in (30, 31, 32):
        assert remote_of(server, timeout=timeout).stat("/data").is_folder
    gc.collect()
    wait_until(lambda: server.open_sessions() == 1)
    assert len(server.sessions) == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_opens_its_own_connection(server):
    remote = remote_of(server)
    assert remote.stat("/data").is_folder
    if not (child := os.fork()):
        try:
            os._exit(remote.read("/data/x.tmp", 0, 1) != b"x")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert remote.read("/data/x.tmp", 0, 1) == b"x" and len(server.sessions) == 2


def test_any_thread_may_read_while_an_upload_is_open(server):
    remote = remote_of(server)
    with remote.upload("/up") as write, ThreadPoolExecutor() as other:
        write(remote.read("/data/x.tmp", 0, 1))
        write(other.submit(remote.read, "/data/x.tmp", 0, 1).result())
        assert not os.path.exists("up")
    assert Path("up").read_bytes() == b"xx" and len(server.sessions) == 1
