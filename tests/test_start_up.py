"""The package and each command import only what they use, and the command's short cuts harm nothing."""

import os
import subprocess

import pytest

import shardpress as sp
from shardpress.codecs.registry import CODECS, CONTAINERS
from shardpress.formats.single_file.formats import CODECS_BY_SUFFIX, FILE_CONTAINERS
from tests.support import files
from tests.support.processes import COMMAND

HEAVY = {"asyncio", "cupy", "cuda.bindings", "dask", "distributed", "fsspec", "rich"}
LISTING_MODULES = """import atexit, sys
from shardpress import cli
def parse(words, real=cli.parse):
    atexit.register(lambda: print(*sys.modules, file=sys.stderr))
    return real(words)
cli.parse = parse
cli.main()"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"data/file": b"some text" * 1000}))


def output_of(code):
    return files.python("-c", code, cwd=".", check=True).stdout


def modules_of(line):
    """This also shows that exit hooks run, though the command leaves early."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    modules = set(
        files.python("-c", LISTING_MODULES, *line.split(), cwd=".", env=environment, check=True).stderr.split()
    )
    assert "shardpress.cli" in modules
    return modules


@pytest.mark.parametrize("line", ["--version", "--help", "compress --help"])
def test_the_version_and_the_help_import_no_other_layer(line):
    modules = modules_of(line)
    assert not modules & {*HEAVY, "numpy", "logging", "dataclasses", "shardpress.api", "shardpress.engine"}
    assert {name for name in modules if name.startswith("shardpress.codecs.")} == {"shardpress.codecs.registered"}


def test_a_default_job_imports_no_other_codec_storage_or_operation():
    unused = ["codecs.deflate", "codecs.lz4", "codecs.snappy", "codecs.cascaded", "codecs.sparse24", "cuda.api"]
    unused += ["storage.remote.filesystem", "formats.blob", "formats.zarr", "arrays.interchange", "integrations"]
    unused += ["service", "cluster.client", "operations.single_file", "operations.repair", "sources.producer"]
    never = {
        *HEAVY,
        "cramjam",
        "socket",
        "tarfile",
        "html",
        "decimal",
        "numpy.ma",
        *(f"shardpress.{name}" for name in unused),
    }
    compress, restore, verify = (f"shardpress.operations.{name}" for name in ("compress", "restore", "verify"))
    assert not modules_of("compress data -o ds") & {*never, restore, verify, "shardpress.api.dataset"}
    assert not modules_of("decompress ds -o out") & {*never, compress, verify}
    assert not modules_of("verify ds") & {*never, compress, restore}
    assert not modules_of("ls ds") & {*never, "shardpress.operations", "shardpress.jobs", "concurrent.futures"}


def test_a_thread_may_make_the_first_call_after_the_main_thread_has_ended():
    code = """import threading, shardpress as sp
def work():
    threading.main_thread().join()
    print(sp.compress("data", "ds", device="cpu").names)
threading.Thread(target=work).start()"""
    assert output_of(code) == "['data/file']\n"


def test_such_a_thread_may_run_a_job_that_a_gpu_could_take_over():
    code = """import threading, shardpress as sp
from shardpress.engine import head_start
head_start.can_try_gpu, head_start.REPAYING_SECONDS = lambda: True, float("inf")
def work():
    threading.main_thread().join()
    print(sp.compress("data", "ds").report.devices)
threading.Thread(target=work).start()"""
    assert output_of(code) == "['cpu']\n"


def test_a_small_job_on_the_cpu_imports_nothing_heavy():
    code = """import sys, shardpress as sp
assert "numpy" not in sys.modules
sp.compress("data", "ds", device="cpu").read("data/file")
print(*sys.modules)"""
    assert not HEAVY & set(output_of(code).split())


def test_the_tables_name_their_values_as_those_name_themselves():
    assert all(value.name == name for table in (CODECS, CONTAINERS) for name, value in table.items())
    assert all(CODECS_BY_SUFFIX[container.suffix] == codec for codec, container in FILE_CONTAINERS.items())


def test_every_public_name_is_there_before_its_first_use():
    code = """import shardpress as sp
assert set(sp.__all__) <= set(dir(sp)) and set(sp.cuda.__all__) <= set(dir(sp.cuda))
assert not hasattr(sp, "absent") and not hasattr(sp.cuda, "absent")
from shardpress.cuda import *
from shardpress import *
print(compress.__name__, sparse24.prune.__name__, build.__name__)"""
    assert output_of(code) == "compress prune build\n"


@pytest.mark.parametrize("threads", [None, "3"])
def test_a_child_sees_the_users_environment(monkeypatch, threads):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    if threads:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", threads)
    producer = "printf %s ${OPENBLAS_NUM_THREADS-None}"
    subprocess.run([*COMMAND, "compress", "--from-command", producer, "-o", "ds", "--device=cpu"], check=True)
    assert sp.open("ds").read("stdin").decode() == str(threads)


@pytest.mark.parametrize("line", ["--version", "--help", "ls ds"])
def test_output_that_cannot_be_written_fails_the_command(monkeypatch, line):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    sp.compress("data", "ds", device="cpu")
    reading, writing = os.pipe()
    os.close(reading)
    for target, message in ((writing, b""), ("/dev/full", b"error: [Errno 28] No space left on device\n")):
        with open(target, "wb") as stdout:
            run = subprocess.run([*COMMAND, *line.split()], stdout=stdout, stderr=subprocess.PIPE)
        assert (run.returncode, run.stderr) == (1, message)
