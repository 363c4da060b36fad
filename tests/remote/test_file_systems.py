"""Every kind of file system keeps the same interface."""

import pickle

import pytest

from shardpress.storage.filesystem import MissingFileError
from shardpress.storage.folder import Folder
from shardpress.storage.remote import filesystem_at
from shardpress.storage.remote.options import StorageOptions
from shardpress.storage.spans import Span
from tests.remote.test_servers import server  # noqa: F401

CONTENT = b"0123456789"


@pytest.fixture(params=["mounted", "memory", "s3", "store"])
def filesystem(request, tmp_path):
    if request.param == "store":
        zarr = pytest.importorskip("zarr")
        from shardpress.storage.zarr.store_filesystem import StoreFileSystem

        return StoreFileSystem(zarr.storage.MemoryStore(), {}, writes=True)
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        return filesystem_at(f"{s3.url}/top", StorageOptions(s3.options))
    return filesystem_at("top" if request.param == "mounted" else f"memory:/{tmp_path}", StorageOptions())


def check_interface(filesystem):
    filesystem = pickle.loads(pickle.dumps(filesystem))
    filesystem.make_folders(filesystem.root)
    folder = Folder(filesystem, "a")
    for name in ("run1", "run[1]", "b/c"):
        folder.write(name, CONTENT)
    assert sorted(folder.files()) == ["b/c", "run1", "run[1]"]
    assert sorted(filesystem.names_in(folder.path)) == ["b", "run1", "run[1]"]
    assert filesystem.stat(folder.path_of("b/c")).size == 10 and filesystem.stat(folder.path_of("absent")) is None

    spans = [Span("b/c", 2, 3), Span("b/c", -4, 4), Span("b/c", 8, 5), Span("run1", None, 6), Span("absent", 0, 1)]
    found = folder.read_spans(spans).contents()
    assert found == [b"234", b"6789", b"89", b"012345", None]
    assert filesystem.read(folder.path_of("run1"), -20, 20) == CONTENT and folder.read("absent") is None
    with filesystem.open(folder.path_of("run1")) as file:
        assert (file.size, file.read(5, 7)) == (10, b"789")
    with pytest.raises(MissingFileError), filesystem.open(folder.path_of("absent")):
        pass

    with pytest.raises(ZeroDivisionError), folder.upload("run1") as write:
        write(b"half")
        raise ZeroDivisionError
    for data in (b"first", b"second"):
        filesystem.write_if_absent(folder.path_of("once"), data, folder.path_of("draft"))
    assert folder.read("once") == b"first"
    filesystem.write(folder.path_of("once"), b"third", folder.path_of("draft"))
    folder.delete_all(["run[1]", "b/c", "absent"])
    assert {name: folder.read(name) for name in folder.files()} == {"run1": CONTENT, "once": b"third"}


def test_the_interface(filesystem):
    check_interface(filesystem)


def test_the_interface_on_a_server(server):  # noqa: F811
    check_interface(filesystem_at(f"{server.url}/top", StorageOptions(server.options)))
