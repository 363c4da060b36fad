"""The code in the docs works as it stands, and prints what the pages show."""

import itertools
import shlex
from contextlib import closing

import numpy as np
import pytest

import shardpress as sp
from shardpress import cli
from shardpress.cuda.device import HOST
from tests.docs import inputs
from tests.docs.pages import MANUAL, PAGES, SHELL, Block, blocks_of
from tests.docs.reader import Reader
from tests.support import backends

NEEDED_ON_A_GPU = {"codecs.md": "nvmath"}


def snippets_of(page):
    """The shell blocks of the other pages build, test and measure the project, so only their Python runs."""
    return blocks_of(page, "python", *(SHELL if page in MANUAL else ()))


@pytest.fixture
def folder(tmp_path, monkeypatch, usual_umask):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("DASK_SHARDPRESS__WORKERS", "1")
    monkeypatch.setenv("DASK_SHARDPRESS__DASHBOARD_ADDRESS", "127.0.0.1:0")
    inputs.for_every_page()


@pytest.fixture
def s3_endpoint(s3_server, monkeypatch):
    """It has the pages' bucket, and also gets the requests of a command that names no endpoint."""
    s3_server.reset()
    pytest.importorskip("s3fs").S3FileSystem(**s3_server.options).mkdir("bucket")
    for variable, option in {
        "ACCESS_KEY_ID": "key",
        "SECRET_ACCESS_KEY": "secret",
        "ENDPOINT_URL": "endpoint_url",
    }.items():
        monkeypatch.setenv(f"AWS_{variable}", s3_server.options[option])
    return s3_server.options["endpoint_url"]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("page", "device"),
    [(page, "cpu") for page in PAGES if snippets_of(page)]
    + [
        pytest.param(page, "gpu", marks=pytest.mark.gpu)
        for page in PAGES
        if any(block.needs_gpu for block in snippets_of(page))
    ],
)
def test_a_reader_can_follow_the_page(page, device, request):
    if device == "gpu":
        pytest.importorskip(NEEDED_ON_A_GPU.get(page, "cupy"))
    if page in inputs.INPUTS:
        inputs.INPUTS[page]()
    blocks = [block for block in snippets_of(page) if device == "gpu" or not block.needs_gpu]
    uses_s3 = any("s3://" in block.text for block in blocks)
    stand_ins = {"https://s3.example.org": request.getfixturevalue("s3_endpoint")} if uses_s3 else {}
    with closing(Reader(stand_ins)) as reader:
        for block in blocks:
            reader.follow(block)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "false | true"),
        ("console", "$ echo Stored 1 KiB\nKept 1 KiB"),
        ("console", "$ echo one; echo two\none"),
        ("console", "$ echo error: none\nerror: none"),
        ("python", "print(1 + 1)  # -> 3"),
    ],
)
def test_the_reader_notices_a_wrong_snippet(language, text):
    with closing(Reader({})) as reader, pytest.raises(AssertionError):
        reader.follow(Block(language, False, text))


@pytest.mark.parametrize("page", MANUAL)
def test_no_block_escapes_the_reader(page):
    """The others are a kernel, which runs below, and the synopsis of the commands."""
    others = [(page, block.language) for block in blocks_of(page) if block not in snippets_of(page)]
    assert others in ([], [("device-api.md", "cpp")], [("cli.md", "text")])


def test_the_commands_of_every_page_parse():
    lines = [command for page in PAGES for block in blocks_of(page, *SHELL) for command, _ in block.commands()]
    assert len(lines) > 25
    for line in lines:
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for _, (program, *arguments) in itertools.groupby(words, lambda word: word[:1] in "()<>|&;"):
            if program == "shardpress":
                cli.parse(arguments)


def test_the_kernel_compiles_without_a_warning():
    pytest.importorskip("cuda.bindings")
    assert not sp.cuda.build(blocks_of("device-api.md", "cpp")[0].text, "sm_75").log


@pytest.mark.gpu
def test_the_kernel_writes_chunks_that_the_cpu_reads():
    import cupy

    codec, squares = sp.get_codec("bitpack", dtype="int32"), np.arange(4096, dtype=np.int32) ** 2
    slots, sizes = cupy.zeros((3, codec.max_encoded_size(squares.nbytes)), np.uint8), cupy.zeros(3, np.int64)
    sp.cuda.compile(blocks_of("device-api.md", "cpp")[0].text).kernel("write_squares")(3, 128, [slots, sizes])
    chunks = [slot[:size].tobytes() for slot, size in zip(slots.get(), sizes.get(), strict=True)]
    expected = [(squares + block).tobytes() for block in range(3)]
    assert backends.decode(codec, HOST, chunks, [squares.nbytes] * 3) == expected
