"""Numba's code is compiled once, and its cache is never the cause of a failure or of a stale result."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

import shardpress as sp
from shardpress.codecs.jit import jit, jit_inner, read_only

CALLEE = """
from shardpress.codecs.jit import jit_inner

@jit_inner
def offset():
    return {}
"""
CALLER = """
from shardpress.codecs.callee import offset
from shardpress.codecs.jit import jit

@jit
def add(x):
    return x + offset()

print(add(1), "loaded" if add.stats.cache_hits else "compiled")
"""


def double(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDPRESS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def was_loaded(argument=21):
    function = jit(double)
    assert function(argument) == 2 * argument
    return bool(function.stats.cache_hits)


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
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(function, range(8))) == list(range(0, 16, 2))
    assert len(files_in(cache)) == sum(function.stats.cache_misses.values()) == 1


def test_code_with_bounds_checks_is_kept_apart(cache, monkeypatch):
    was_loaded()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert not was_loaded()


def test_constants_and_writable_inputs_are_not_compiled_for():
    inner = jit_inner(double)
    outer = numba.njit(lambda data: inner(1) + inner(2) + inner(data.size))
    assert [outer(read_only(data)) for data in (np.zeros(1, np.uint8), np.frombuffer(b"ab", np.uint8))] == [8, 10]
    assert len(inner.signatures) == len(outer.signatures) == 1


def test_switching_numba_off_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(sp.UsageError, match="NUMBA_DISABLE_JIT"):
        jit_inner(double)


def test_a_closure_is_refused(cache):
    with pytest.raises(TypeError, match="closure"):
        jit(lambda: cache)
