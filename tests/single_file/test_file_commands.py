"""Single files from the command line, and in pipes."""

import gzip
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from shardpress.cli.text import describe_report
from shardpress.jobs.reports import FileRestoreReport
from tests.support import files, samples
from tests.support.processes import without_progress
from tests.support.stock import through

DATA = samples.mixed(3_000_000)


@pytest.fixture
def shell(tmp_path):
    files.write(tmp_path, {"data": DATA, "folder/file": b"x"})

    def shell(line, status=0):
        script = f'shardpress() {{ "{sys.executable}" -m shardpress "$@"; }}; set -o pipefail; {line}'
        run = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        assert run.returncode == status, run.stderr
        return run.stdout, without_progress(run.stderr)

    return shell


def test_the_suffix_picks_the_format_unless_told_otherwise(shell, tmp_path):
    out, _ = shell("shardpress compress data -o data.gz --level 5 && shardpress verify data.gz --against data")
    assert b"data.gz (gzip)" in out and b"The source matches" in out
    assert gzip.decompress((tmp_path / "data.gz").read_bytes()) == DATA

    out, _ = shell("shardpress compress data -o plain --format file --codec lz4 --json")
    assert {"format": "file", "codec": "lz4", "size": len(DATA)}.items() <= json.loads(out).items()
    assert through("lz4 -d", (tmp_path / "plain").read_bytes()) == DATA

    _, errors = shell("shardpress compress data -o a.zst --format dataset && shardpress compress folder -o b.zst")
    assert errors.count("will be a dataset") == 1
    assert files.read_all(tmp_path / "a.zst") == {"data": DATA}
    assert "writes no files of that format" in shell("shardpress compress data -o data.xz")[1]


def test_trailing_bytes_exit_with_3(shell, tmp_path):
    files.write(tmp_path, {"a.gz": gzip.compress(b"data") + b"\r\n"})
    out, errors = shell("cat a.gz | shardpress decompress - -o -", 3)
    assert out == b"data" and "warning: " in errors and "error" not in errors
    assert not json.loads(shell("shardpress verify a.gz --json", 3)[0])["ok"]
    shell("shardpress compress a.gz -o a.sp --unpack", 1)
    shell("shardpress compress a.gz -o a.sp --unpack --allow-trailing && shardpress verify a.gz --allow-trailing")
    assert files.read_all(tmp_path / "a.sp") == {"a": b"data"}


def test_both_directions_in_one_pipe(shell):
    line = "cat data | shardpress compress - -o - --codec snappy --json | shardpress decompress - -o /dev/stdout -q"
    out, errors = shell(line)
    assert (out, json.loads(errors)["codec"]) == (DATA, "snappy")


def test_the_report_says_what_the_library_decoded_only_if_a_gpu_took_part(shell):
    out, errors = shell("gzip -1 < data | shardpress decompress - -o - --device cpu --json")
    report = FileRestoreReport(**json.loads(errors))
    assert out == DATA and report.streamed_size == len(DATA)
    assert len(list(describe_report(report))) == 1
    assert "All of it is one long stream" in list(describe_report(replace(report, devices=["cpu", "gpu0"])))[1]


def test_a_pipe_gets_what_came_before_the_damage(shell):
    shell("shardpress compress data -o data.zst")
    out, errors = shell("head -c 300000 data.zst | shardpress decompress - -o -", status=1)
    assert len(out) > 300_000 and DATA.startswith(out)
    assert errors == "error: 'standard input' is damaged: it is cut short after 300000 bytes\n"
    assert shell("shardpress decompress data.zst -o - | head -c 5", status=1) == (DATA[:5], "")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compress data -o a.bgz --chunk-size 64KiB", 2, "to 65280 B"),
        ("compress - -o folder/file --format file --overwrite", 1, "standard input was empty"),
        ("compress data -o - >> data", 2, "both the input and the output"),
        ("decompress data -o out", 1, "starts like none of zstd, gzip, lz4, snappy"),
        ("decompress data -o out --only x", 2, "only a dataset takes --only"),
        ("decompress data -o folder", 2, "give its path"),
        ("decompress absent.gz -o -", 1, "it does not exist"),
        ("compress <(false) -o folder/file --format file --overwrite", 1, "was empty, so the file was not replaced"),
        ("verify -", 1, "it is empty"),
        ("verify data --workers 2", 2, "in this process"),
    ],
)
def test_errors_are_one_line_and_change_nothing(shell, tmp_path, line, status, message):
    _, errors = shell(f"shardpress {line}", status)
    assert message in errors and errors.count("\n") == 1
    assert files.contents_of(tmp_path) == {"data": DATA, "folder/file": b"x"}


def test_streams_by_other_names(shell):
    out, _ = shell("shardpress compress <(cat data) -o /dev/stdout --codec lz4 | lz4 -d")
    assert out == DATA
    out, _ = shell("shardpress compress data -o >(zstd -d) -q | cat")
    assert out == DATA
    _, errors = shell("shardpress compress data -o ds -q && shardpress decompress ds -o -", status=2)
    assert "use cat" in errors
