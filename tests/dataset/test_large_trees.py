"""Trees that are wide or deep, which go through the C library in batches."""

import errno
import fnmatch
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shardpress as sp
from shardpress.engine.context import JobContext
from shardpress.native.texts import Texts
from shardpress.operations.restore.target import Target
from shardpress.sources import table
from shardpress.sources.files import Source
from shardpress.sources.patterns import Exclusions, Patterns
from shardpress.sources.scan import scan
from shardpress.sources.selection import Selection, describe
from shardpress.sources.table import SourceTable
from shardpress.storage import batches
from shardpress.storage.remote.options import StorageOptions
from tests.support import files
from tests.support.steps import fail_natively

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    subprocess.run(["rm", "-rf", "d", "out"], check=True)  # pytest's own removal recurses


def write_tree(count):
    random = np.random.default_rng(count)
    names = [f"d/{number % 7}/{'é' * (number % 3)}{number}" for number in range(count)]
    files.write(Path(), {name: random.bytes(random.integers(200)) for name in names})
    for name in names:
        os.chmod(name, int(random.choice([0o644, 0o755, 0o444, 0o640])))
        os.utime(name, ns=(0, int(random.integers(-(10**18), 10**18))))


def listing(folder):
    """What GNU find sees."""
    command = ["find", "d", "-printf", r"%p %y %m %T@ %l\n"]
    return sorted(subprocess.check_output(command, cwd=folder).splitlines())


def test_many_files_come_back_as_find_and_diff_see_them(monkeypatch):
    monkeypatch.setattr(batches, "FILES_PER_CALL", 700)
    monkeypatch.setattr(batches, "FILES_WORTH_A_THREAD", 100)
    monkeypatch.setattr(table, "HASHED_NBYTES", 1 << 16)
    write_tree(5000)
    os.symlink("0/0", "d/link")
    sp.compress("d", "ds", chunk_size=1024, shard_size=50_000)
    assert sp.verify("ds", against="d").compared == len(listing("."))
    for overwrite in (False, True):
        assert sp.decompress("ds", "out", overwrite=overwrite).warnings == []
        assert listing("out") == listing(".") and os.listdir("out") == ["d"]
        subprocess.run(["diff", "-r", "d", "out/d"], check=True)


def test_a_batch_describes_files_as_they_are_described_one_by_one(monkeypatch):
    def scanned():
        return list(scan(Selection.from_description(describe("d"), StorageOptions(None)), JobContext("scan")).sources)

    def as_not_plain(paths, real=batches.begin_stat):
        status, errors = real(paths)()
        status["is_plain"] = 0
        return lambda: (status, errors)

    write_tree(60)
    os.link("d/0/0", "d/twin")
    os.truncate("d/3/3", 1 << 20)
    in_batches = scanned()
    monkeypatch.setattr(batches, "begin_stat", as_not_plain)
    assert in_batches == scanned() and any(source.link for source in in_batches)


def test_the_digest_of_a_long_table_covers_every_part(monkeypatch):
    monkeypatch.setattr(table, "HASHED_NBYTES", 64)
    sources = [Source(f"name-{number}", "file", 1, 0o644, 0, path=f"/path/{number}") for number in range(30)]
    digests = {SourceTable.of(sources).digest, SourceTable.of(sources).digest}
    for row, source in enumerate(sources):
        for change in ({"name": source.name.upper()}, {"path": source.path.upper()}, {"mtime_ns": 1}):
            digests.add(SourceTable.of([*sources[:row], replace(source, **change), *sources[row + 1 :]]).digest)
    assert len(digests) == 1 + 3 * len(sources)


def test_a_plain_file_costs_no_python_call():
    def calls_for(count):
        write_tree(count)
        calls = []
        threading.setprofile(lambda frame, event, _: event == "call" and calls.append(None))
        try:
            sp.compress("d", f"ds{count}", device="cpu")
            sp.verify(f"ds{count}", against="d", device="cpu")
            sp.decompress(f"ds{count}", f"out/{count}", device="cpu")
        finally:
            threading.setprofile(None)
        return len(calls)

    calls_for(10)  # which imports
    few = calls_for(100)
    assert calls_for(4000) - few < 4000 - 100


def test_a_tree_deeper_than_pythons_stack_is_restored_or_cleaned_up(monkeypatch):
    deepest = "d" + "/a" * (sys.getrecursionlimit() + 200)
    subprocess.run(f"mkdir -p {deepest} && echo end >{deepest}/file", shell=True, check=True)
    sp.compress("d", "ds", exclude="*.tmp")
    with monkeypatch.context() as patch, pytest.raises(sp.StorageError, match="No space left"):
        fail_natively(patch, "write_part", errno.ENOSPC)
        sp.decompress("ds", "out")
    assert os.listdir("out") == []
    sp.decompress("ds", "out", only="d/a")
    assert listing("out") == listing(".") and Path("out", deepest, "file").read_text() == "end\n"


def test_a_folder_that_appears_during_a_restore_is_filled_and_its_files_are_kept(monkeypatch):
    def publish_late(*arguments, publish=Target.publish):
        files.write(Path("out"), {"d/sub/b": b"mine"})
        publish(*arguments)

    sp.compress(files.write(Path(), {"d/a": b"a", "d/sub/b": b"b", "d/sub/c": b"c"}) / "d", "ds")
    monkeypatch.setattr(Target, "publish", publish_late)
    with pytest.raises(sp.StorageError, match=r"'d/sub/b' in .*already exists"):
        sp.decompress("ds", "out")
    assert files.contents_of(Path("out")) == {"d/a": b"a", "d/sub/b": b"mine", "d/sub/c": b"c"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_names_that_differ_only_in_case_never_share_a_file(monkeypatch, overwrite):
    def ignoring_case(step, paths, *arguments, run=batches.run, **options):
        lower = Texts.of([name.lower() for name in paths.tolist()])
        return run(step, lower, *arguments, **options | {"threads": 1})

    sp.compress(files.write(Path(), {"d/A": b"first", "d/a": b"second", "d/B/x": b"1", "d/b/y": b"2"}) / "d", "ds")
    monkeypatch.setattr(batches, "run", ignoring_case)
    with pytest.raises(sp.StorageError, match="File exists") as caught:
        sp.decompress("ds", "out", overwrite=overwrite)
    assert [item.name for item in caught.value.report.refused] == ["d/a", "d/b", "d/b/y"]
    assert files.contents_of(Path("out")) == {"d/a": b"first", "d/b/x": b"1"}


def test_patterns_match_as_fnmatch_does_on_each_part():
    random = np.random.default_rng(0)
    names = ["/".join(random.choice(["a", "b", "ab", "a\n", "[a]"], random.integers(1, 5))) for _ in range(200)]
    for _ in range(300):
        pattern = "".join(random.choice(["a", "b", "*", "?", "a/", "*/", "[a]"], random.integers(1, 4))) + "b"

        def matches(parts, pattern=pattern):
            return "/".join(parts) == pattern or fnmatch.fnmatchcase("/".join(parts), pattern)

        split = [name.split("/") for name in names]
        selected = [any(matches(parts[:end]) for end in range(1, len(parts) + 1)) for parts in split]
        excluded = [any(matches(parts[a:b]) for b in range(len(parts) + 1) for a in range(b)) for parts in split]
        assert Patterns(pattern).selected(Texts.of(names)).tolist() == selected
        assert Exclusions(pattern).covered(Texts.of(names), Texts.of(["/"] * len(names))).tolist() == excluded


def test_a_sample_is_gathered_as_its_ranges_are_read_one_by_one(monkeypatch):
    write_tree(300)
    stream = b"".join(path.read_bytes() for path in sorted(Path("d").glob("*/*"), key=str))
    real, checked = SourceTable.gather, []

    def gather(table, watch, origin, parts, buffer):
        real(table, watch, origin, parts, buffer)
        checked.append(buffer.tobytes() == b"".join(stream[origin:][part.start : part.stop] for part in parts))

    monkeypatch.setattr(SourceTable, "gather", gather)
    sp.compress("d", "ds", codec="auto", chunk_size=256, shard_size=10_000, device="cpu")
    assert len(checked) > 1 and all(checked)


@pytest.mark.parametrize("snapshot", [None, "first"])
def test_a_thread_may_store_several_pages_after_the_main_thread_has_ended(tmp_path, snapshot):
    files.write(tmp_path, {f"d/{number}": b"" for number in range(9000)})
    code = f"""import threading, shardpress as sp
def work():
    threading.main_thread().join()
    print(len(sp.compress("d", "ds", snapshot={snapshot!r}, device="cpu").names), sp.verify("ds", device="cpu").ok)
threading.Thread(target=work).start()"""
    assert files.python("-c", code, cwd=".", check=True).stdout == "9000 True\n"
