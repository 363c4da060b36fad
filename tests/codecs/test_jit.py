"""Numba's code is compiled once, and its cache is never the cause of a failure or of a stale result."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.event import install_recorder

import shardpress as sp
from shardpress.codecs.jit import jit, jit_around, jit_inner, read_only

CALLEE = """
from shardpress.codecs.jit import jit_inner

@jit_inner
def offset():
    return {}
"""
CALLER = """
from shardpress.codecs.callee import offset
from shardpress.codecs.jit import jit
from numba.core.event import install_recorder

@jit
def add(x):
    return x + offset()

with install_recorder("numba:compile") as compilations:
    print(add(1), "compiled" if compilations.buffer else "loaded")
"""


def double(x):
    return 2 * x


def negate(x):
    return -x


def loop(x):
    return body(x)  # noqa: F821


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDPRESS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def was_loaded(argument=21):
    with install_recorder("numba:compile") as compilations:
        assert jit(double)(argument) == 2 * argument
    return not compilations.buffer


def test_processes_share_code_until_a_source_changes(cache, tmp_path):
    package = tmp_path / "site" / "shardpress"
    shutil.copytree(Path(sp.__file__).parent, package)
    (package / "codecs" / "caller.py").write_text(CALLER)
    (package / "codecs" / "callee.py").write_text(CALLEE.format(10))
    installed = files_in(package)

    def run(_=None):
        environment = os.environ | {"PYTHONPATH": str(package.parent), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", "import shardpress.codecs.caller"]
        return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.strip()

    with ThreadPoolExecutor(2) as racers:
        assert set(racers.map(run, range(2))) - {"11 loaded"} == {"11 compiled"}
    assert run() == "11 loaded"
    (package / "codecs" / "callee.py").write_text(CALLEE.format(20))
    assert run() == "21 compiled"
    assert files_in(package) == installed, "the package's folder may be read-only"


def test_each_set_of_types_has_its_own_entry(cache):
    assert [was_loaded(argument) for argument in (1, 0.25, 1, 0.25)] == [False, False, True, True]


@pytest.mark.parametrize("damage", [lambda entry: b"", lambda entry: entry[:-1], lambda e: e[:999] + b"??" + e[1001:]])
def test_a_damaged_entry_is_replaced(cache, damage):
    was_loaded()
    (entry,) = files_in(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_loaded(), was_loaded()] == [False, True]


def test_a_cache_that_cannot_be_written_is_only_a_warning(cache, caplog):
    cache.write_text("a file is in the way")
    assert not was_loaded()
    assert "SHARDPRESS_CACHE_DIR" in caplog.text


def test_threads_compile_it_once(cache):
    function = jit(double)
    with install_recorder("numba:compile") as compilations, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(function, range(8))) == list(range(0, 16, 2))
    assert len(files_in(cache)) == sum(event.is_start for _, event in compilations.buffer) == 1


def test_code_with_bounds_checks_is_kept_apart(cache, monkeypatch):
    was_loaded()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert not was_loaded()


def test_constants_and_writable_inputs_are_not_compiled_for():
    inner = jit_inner(double)
    outer = numba.njit(lambda data: inner(1) + inner(2) + inner(data.size))
    with install_recorder("numba:compile") as compilations:
        assert [outer(read_only(data)) for data in (np.zeros(1, np.uint8), np.frombuffer(b"ab", np.uint8))] == [8, 10]
    started = [event.data["dispatcher"].py_func.__name__ for _, event in compilations.buffer if event.is_start]
    assert started.count("double") == len(outer.signatures) == 1


def test_another_release_of_numba_compiles_again(cache, monkeypatch):
    was_loaded()
    monkeypatch.setattr(numba, "__version__", "9.0")
    assert not was_loaded()


def test_each_body_of_a_loop_has_its_own_entry(cache):
    for is_cached in (False, True):
        with install_recorder("numba:compile") as compilations:
            assert [jit_around(loop, body)(21) for body in (double, negate)] == [42, -21]
        assert (not compilations.buffer, len(files_in(cache))) == (is_cached, 2)


def test_one_function_takes_several_dtypes(cache):
    function = jit(double)
    for data in (np.ones(1, np.uint8), np.frombuffer(b"\1", np.uint8), np.ones(1, np.float32)):
        assert function(read_only(data)) == 2
    assert (function(1), function(0.25), len(files_in(cache))) == (2, 0.5, 4)


@pytest.mark.parametrize("has_own_cache", [False, True])
def test_nothing_is_left_in_other_folders(cache, tmp_path, monkeypatch, has_own_cache):
    (others := tmp_path / "others").mkdir()
    setting = str(others) if has_own_cache else ""
    monkeypatch.setattr(tempfile, "tempdir", str(others))
    monkeypatch.setattr(numba.config, "CACHE_DIR", setting)
    assert [was_loaded(), was_loaded()] == [False, True]
    assert (numba.config.CACHE_DIR, list(others.iterdir())) == (setting, [])


def test_it_works_without_temporary_files(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert not was_loaded()


def test_the_source_imports_nothing_private_of_numbas():
    sources = "".join(path.read_text() for path in Path(sp.__file__).parent.rglob("*.py"))
    assert set(re.findall(r"^ *(?:from|import) (numba[\w.]*)", sources, re.MULTILINE)) == {"numba", "numba.extending"}


def test_switching_numba_off_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(sp.UsageError, match="NUMBA_DISABLE_JIT"):
        jit_inner(double)


def test_a_closure_is_refused(cache):
    with pytest.raises(TypeError, match="closure"):
        jit(lambda: cache)
