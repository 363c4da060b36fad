"""Archives, memory, and file systems of a test's own."""

import gc
import io
import os
import random
import tarfile
import threading
import time
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.implementations.tar import TarFileSystem

import shardpress as sp
from shardpress.storage.remote import remote_at
from shardpress.storage.remote.options import StorageOptions
from tests.support import files
from tests.support.steps import Steps


def members(seed=0):
    return {f"d/{number:02}": random.Random(seed + number).randbytes(100_000) for number in range(60)}


def pack(kind, contents):
    """Writes the archive in place, and gives the options that name it. No member's time tells two archives apart."""
    if kind == "zip":
        with zipfile.ZipFile("a.zip", "w") as archive:
            for name, content in contents.items():
                archive.writestr(zipfile.ZipInfo(name), content)
    else:
        with tarfile.open("a.tar", "w") as archive:
            for name, content in contents.items():
                info = tarfile.TarInfo(name)
                info.size, info.mtime = len(content), 1_700_000_000
                archive.addfile(info, io.BytesIO(content))
    return {"storage_options": {"fo": f"a.{kind}"}}


@pytest.fixture
def register(tmp_path):
    """Gives a kind of memory file system a protocol of its own, and returns the URL of an empty folder."""

    def register(kind):
        kind.protocol = protocol = kind.__name__.lower()
        kind._strip_protocol = classmethod(lambda _, path: "/" + path.removeprefix(f"{protocol}://").strip("/"))
        fsspec.register_implementation(protocol, kind, clobber=True)
        return f"{protocol}://{tmp_path.name}"

    return register


def test_a_tar_gives_the_right_bytes_and_is_indexed_once(monkeypatch):
    indexed, index = [], TarFileSystem._index
    monkeypatch.setattr(TarFileSystem, "_index", lambda self: indexed.append(index(self)))
    sp.compress([f"tar://d/{digit}*" for digit in range(6)], "ds", **pack("tar", members()))
    assert list(files.read_all("ds").values()) == list(members().values()) and len(indexed) == 1


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_an_archive_that_is_rewritten_is_noticed(kind):
    old, new = {"d/a": b"1" * 2000, "d/b": b"2" * 600}, {"d/b": b"3" * 600, "d/a": b"4" * 2000}
    assert sp.compress(f"{kind}://d", "ds", **pack(kind, old)).report.warnings == []
    job = Steps(f"{kind}://d", "other", **pack(kind, old))
    options = pack(kind, new)
    os.utime(f"a.{kind}", (0, 0))
    with pytest.raises(sp.StorageError, match="changed while"):
        job.run()
    sp.compress(f"{kind}://d", "ds", overwrite=True, **options)
    assert files.read_all("ds") == new


def test_a_relative_path_names_the_archive_in_the_current_folder(tmp_path, monkeypatch):
    for folder in ("data", "data/sub"):
        monkeypatch.chdir(tmp_path / folder)
        assert sp.compress("tar://a", "ds", **pack("tar", {"a": folder.encode()})).read("a") == folder.encode()


@pytest.mark.parametrize(("kind", "prefix"), [("tar", ""), ("tar", "./"), ("zip", "")])
def test_a_whole_archive(kind, prefix):
    sp.compress(f"{kind}://", "ds", **pack(kind, {f"{prefix}a": b"a", f"{prefix}d/b": b"b"}))
    assert files.read_all("ds") == {"a": b"a", "d/b": b"b"}


@pytest.mark.parametrize(("kind", "prefix"), [("tar", ""), ("tar", "./"), ("zip", "")])
@pytest.mark.parametrize(
    ("pattern", "names"),
    [("*.txt", "a.txt"), ("*/*.txt", "d/c.txt"), ("**/*.txt", "a.txt d/c.txt"), ("*", "a.txt b.bin d/c.txt")],
)
def test_a_glob_at_the_top_of_an_archive(kind, prefix, pattern, names):
    options = pack(kind, {prefix + name: name.encode() for name in ("a.txt", "b.bin", "d/c.txt")})
    sp.compress(f"{kind}://{pattern}", "ds", **options)
    assert files.read_all("ds") == {name: name.encode() for name in names.split()}


def test_an_archive_on_s3_is_a_source_for_each_of_its_versions(s3):
    options = {"fo": f"{s3.url}/a.tar", "target_options": s3.options}
    for contents in ({"d/a": b"1" * 600, "d/b": b"2"}, {"d/b": b"3", "d/a": b"4" * 600}):
        pack("tar", contents)
        s3.files.put_file("a.tar", options["fo"])
        sp.compress("tar://d", "ds", overwrite=True, storage_options=options)
        assert files.read_all("ds") == contents


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_threads_take_turns_in_a_file_system_that_is_not_asynchronous(register, is_wrapped):
    inside, overlaps = set(), []

    class Fragile(MemoryFileSystem):
        def cat_file(self, *arguments, **options):
            inside.add(threading.get_ident())
            time.sleep(0.001)  # lets another thread in
            overlaps.append(len(inside) > 1)
            inside.discard(threading.get_ident())
            return super().cat_file(*arguments, **options)

    url, contents = register(Fragile), {f"d/{number}": bytes([number]) for number in range(20)}
    Fragile().pipe({f"{url}/{name}": content for name, content in contents.items()})
    wrapper = {"path": url, "target_protocol": "fragile"}
    sp.compress("dir://d" if is_wrapped else f"{url}/d", "ds", storage_options=wrapper if is_wrapped else None)
    assert files.read_all("ds") == contents and overlaps and not any(overlaps)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_end_its_parents_session(register):
    ended = []

    class Session(MemoryFileSystem):
        def __del__(self):
            ended.append(os.getpid())

    assert remote_at(register(Session), StorageOptions()).stat("/absent") is None
    if not (child := os.fork()):
        gc.collect()
        os._exit(len(ended))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("answer", [lambda path: [path], lambda path: {path: {}}], ids=["adlfs", "fsspec"])
def test_find_may_answer_anything_for_a_file(register, answer):
    class Finding(MemoryFileSystem):
        def find(self, path, **options):
            return answer(path)

    Finding().pipe_file(url := f"{register(Finding)}/file", b"abc")
    assert sp.compress(url, "ds").read("file") == b"abc"


def test_an_etag_may_lack_its_quotes_in_a_listing(register):
    class Tagged(MemoryFileSystem):
        def find(self, path, **options):
            return {name: info | {"etag": "0x1"} for name, info in super().find(path, **options).items()}

        def info(self, path, **options):
            return super().info(path) | {"etag": '"0x1"'}

    url = register(Tagged)
    Tagged().pipe_file(f"{url}/d/file", b"abc")
    assert sp.compress(f"{url}/d", "ds").read("d/file") == b"abc"


def test_a_failed_write_to_memory_keeps_the_old_file(tmp_path):
    sp.compress("data/big", "big.gz", format="file")
    os.truncate("big.gz", os.path.getsize("big.gz") - 1)
    MemoryFileSystem().pipe_file(url := f"memory://{tmp_path.name}/out", b"old")
    with pytest.raises(sp.DamageError):
        sp.decompress("big.gz", url, overwrite=True)
    assert MemoryFileSystem().cat_file(url) == b"old"
