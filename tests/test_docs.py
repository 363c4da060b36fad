"""The code in the docs works as it stands."""

import itertools
import re
import shlex

import numpy as np
import pytest
import xarray as xr
import zstandard

import shardpress as sp
from shardpress import cli
from shardpress.cli.flags import COMMANDS
from shardpress.cuda.device import HOST
from tests.support import backends
from tests.support.files import REPOSITORY, python, write

PAGES = {path.name: path for path in sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])}
GPU_PAGES = {"compiling.md": "cupy", "cusparselt.md": "nvmath"}
LOG = b"a line of a log\n" * 9000


def code_in(page, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL))


def commands_in(page):
    """The words after each `shardpress` in its shell blocks, also inside pipes and `$( )`."""
    for line in code_in(page, "sh").replace("\\\n", "").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for _, part in itertools.groupby(words, lambda word: word[:1] in "()<>|&;"):
            program, *arguments = part
            if program == "shardpress":
                yield arguments


def prose_of(path):
    return re.sub("```.*?```", "", path.read_text(), flags=re.DOTALL)


def test_every_command_parses():
    lines = [arguments for page in PAGES for arguments in commands_in(page)]
    assert len(lines) > 25
    for arguments in lines:
        cli.parse(arguments)


def test_the_synopsis_has_every_command_and_only_their_own_flags():
    synopsis = PAGES["cli.md"].read_text().split("```")[1]
    entries = dict(entry.strip().partition(" ")[::2] for entry in synopsis.split("\nshardpress ")[1:])
    assert entries.keys() == COMMANDS.keys()
    for name, entry in entries.items():
        flags = {flag for names, _ in COMMANDS[name].flags for flag in names}
        assert set(re.findall(r"(?<!\w)--?[a-z][a-z-]*", entry)) <= flags, name


def test_the_commands_of_the_readme_run(tmp_path, monkeypatch):
    contents = {"data/log.txt": LOG, "arrays/log.txt": LOG, "big.csv": LOG, "theirs.zst": zstandard.compress(LOG)}
    contents["downloads/log.txt.zst"] = contents["theirs.zst"]
    monkeypatch.chdir(write(tmp_path, contents))
    (tmp_path / "era5").mkdir()
    xr.Dataset({"u": ("x", np.sin(np.arange(999.0)))}).to_netcdf("era5/2020.nc")
    for arguments in commands_in("README.md"):
        if not {"serve", "jobs", "dashboard", "--detach"} & set(arguments):  # tests/service has those
            cli.run(arguments)
    assert (tmp_path / "restored/data/log.txt").read_bytes() == (tmp_path / "theirs").read_bytes() == LOG


def test_the_commands_for_snapshots_run(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"work/log.txt": LOG, "work/secret": b"secret"}))
    for line in re.findall(r"(?m)^\$ shardpress (.*)", code_in("snapshots.md", "console")):
        cli.run(line.split())
    for arguments in commands_in("snapshots.md"):
        cli.run(arguments)
    assert (tmp_path / "out/work/log.txt").read_bytes() == LOG and sp.open("work.sp").info()["snapshots"] == 1


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(PAGES[page])):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", prose_of(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.gpu] if page in GPU_PAGES else [])
        for page in PAGES
        if page in ("README.md", "python.md") or code_in(page, "python")
    ],
)
def test_the_python_runs(page, tmp_path):
    pytest.importorskip(GPU_PAGES.get(page, "numpy"))
    code = code_in(page, "python")
    run = python("-c", code, cwd=write(tmp_path, {"data/log.txt": LOG}))
    assert code and run.returncode == 0, run.stderr


def test_the_kernel_compiles_without_a_warning():
    pytest.importorskip("cuda.bindings")
    image = sp.cuda.build(code_in("device-api.md", "cpp"), "sm_75")
    assert b"write_squares" in image.data and not image.log


@pytest.mark.gpu
def test_the_kernel_writes_chunks_that_the_cpu_reads():
    import cupy

    codec, squares = sp.get_codec("bitpack", dtype="int32"), np.arange(4096, dtype=np.int32) ** 2
    slots, sizes = cupy.zeros((3, codec.max_encoded_size(squares.nbytes)), np.uint8), cupy.zeros(3, np.int64)
    sp.cuda.compile(code_in("device-api.md", "cpp")).kernel("write_squares")(3, 128, [slots, sizes])
    chunks = [slot[:size].tobytes() for slot, size in zip(slots.get(), sizes.get(), strict=True)]
    expected = [(squares + block).tobytes() for block in range(3)]
    assert backends.decode(codec, HOST, chunks, [squares.nbytes] * 3) == expected
