"""NVRTC and the kernel cache. Neither needs a GPU."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shardpress as sp
from tests.support.files import python

compiler = pytest.importorskip("shardpress.cuda.compiler", reason="cuda-bindings is not installed")

SOURCES = sorted(Path(sp.__file__).parent.rglob("*.cu"))
OLDEST, LATER = "sm_75", ("sm_80", "sm_90", "sm_100", "sm_120")
FOLDERS_WITH_EVERY_BRANCH_ON_THE_ARCHITECTURE = ("lz4", "bitpack")
ELF = b"\x7fELF"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 1;")
    (tmp_path / "k.cu").write_text('#include "value.cuh"\nextern "C" __global__ void k(int* out) { *out = VALUE; }')
    return tmp_path / "k.cu"


def build_case(path, architecture):
    has_branches = path.parent.name in FOLDERS_WITH_EVERY_BRANCH_ON_THE_ARCHITECTURE
    marks = [] if architecture == OLDEST or (architecture == "sm_90" and has_branches) else [pytest.mark.slow]
    return pytest.param(path, architecture, marks=marks, id=f"{path.parent.name}/{path.name}-{architecture}")


@pytest.mark.parametrize(
    ("path", "architecture"), [build_case(path, sm) for path in SOURCES for sm in (OLDEST, *LATER)]
)
@pytest.mark.long
def test_every_kernel_compiles(path, architecture):
    assert compiler.compile_cubin(path, architecture).startswith(ELF)


@pytest.mark.parametrize(
    ("code", "architecture", "logged"),
    [
        ("__global__ void k() { oops; }", "sm_90", 'identifier "oops" is undefined'),
        ("__device__ int absent(); __global__ void k(int* out) { *out = absent(); }", "sm_90", "Unresolved extern"),
        ("__global__ void k() {}", "sm_11", "architecture"),
    ],
)
def test_failures_raise_with_their_log(source, cache, code, architecture, logged):
    source.write_text(code)
    with pytest.raises(sp.CompileError) as caught:
        compiler.cached_cubin(source, architecture)
    assert logged in caught.value.log and logged in str(caught.value)
    assert not cache.exists()


def test_filling_the_cache_leaves_nothing_to_compile(source, cache, monkeypatch):
    (other := source.with_name("other.cu")).write_text("__global__ void other() {}")
    monkeypatch.setattr(compiler, "PACKAGE_ROOT", source.parent)
    compiler.fill_cache("sm_90", threads=2)
    monkeypatch.delattr(compiler, "compile_cubin")
    assert all(compiler.cached_cubin(path, "sm_90").startswith(ELF) for path in (source, other))


def test_the_key_covers_source_headers_options_architecture_and_compiler(source, cache, monkeypatch):
    def entries_after(*arguments):
        compiler.cached_cubin(source, *arguments)
        return len(list(cache.iterdir()))

    assert [entries_after("sm_90"), entries_after("sm_90"), entries_after("sm_80")] == [1, 1, 2]
    monkeypatch.setattr(compiler, "BASE_OPTIONS", (*compiler.BASE_OPTIONS, "-DX"))
    assert entries_after("sm_90") == 3
    source.with_name("value.cuh").write_text("constexpr int VALUE = 2;")
    assert entries_after("sm_90") == 4
    source.write_text(source.read_text() + "\n")
    assert entries_after("sm_90") == 5
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: "99.9")
    assert entries_after("sm_90") == 6


@pytest.mark.parametrize("name", ["shared.cuh", "shared.h"])
def test_any_header_of_the_package_is_part_of_the_key(name, tmp_path):
    for value in "12":
        (tmp_path / value / "codec").mkdir(parents=True)
        (tmp_path / value / "codec" / name).write_text(f"enum {{ VALUE = {value} }};")
    assert compiler._headers_key(tmp_path / "1") != compiler._headers_key(tmp_path / "2")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(source, cache, damage, monkeypatch):
    cubin = compiler.cached_cubin(source, "sm_90")
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiler.cached_cubin(source, "sm_90") == cubin
    monkeypatch.setattr(compiler, "compile_cubin", None)
    assert compiler.cached_cubin(source, "sm_90") == cubin


def test_workers_can_fill_it_at_once(source, cache):
    code = f"""from pathlib import Path; from shardpress.cuda.compiler import cached_cubin
print(len(cached_cubin(Path({str(source)!r}), "sm_90")))"""
    with ThreadPoolExecutor(4) as pool:
        sizes = {int(run.stdout) for run in pool.map(lambda _: python("-c", code, check=True), range(4))}
    assert sizes == {len(compiler.cached_cubin(source, "sm_90"))}
    assert len(list(cache.iterdir())) == 1


def test_an_unwritable_cache_only_warns(source, cache, caplog):
    cache.write_text("a file in the folder's place")
    assert compiler.cached_cubin(source, "sm_90").startswith(ELF)
    assert "SHARDPRESS_CACHE_DIR" in caplog.text
