"""The command, run as a user runs it."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys

import distributed
import pytest

import shardpress as sp
from shardpress.cli.phrases import rounded_up
from shardpress.engine.context import JobContext
from shardpress.jobs.record import JobRecord
from shardpress.sources.scan import scan
from shardpress.sources.selection import Selection, describe
from shardpress.storage.remote.options import StorageOptions
from tests.support import arrays, files, samples
from tests.support.processes import COMMAND, PATIENCE_SECONDS, kill_group, spawn, without_progress

DATA = samples.mixed(200_000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(files.write(tmp_path, {"data/mixed": DATA, "data/skip.tmp": b"x", "other": b"other"}))


def shardpress(*arguments, status=0, prefix=(), **options):
    run = subprocess.run([*prefix, *COMMAND, *arguments], capture_output=True, **options)
    run.stderr = without_progress(run.stderr)
    assert run.returncode == status, run.stderr
    return run


def test_the_main_job(tmp_path):
    run = shardpress(
        "compress", "data", "other", "-o", "ds", "--exclude", "*.tmp", "--attr", "k=v=w", "--shard-size=64K"
    )
    assert run.stdout.startswith(b"Compressed 3 entries, 195.3 KiB to ") and not run.stderr
    info = json.loads(shardpress("info", "ds", "--json").stdout)
    assert (info["attrs"], info["size"], info["shards"]) == ({"k": "v=w"}, len(DATA) + 5, 4)
    assert shardpress("info", "ds", "--shards").stdout.decode().split() == sorted(
        map(str, tmp_path.glob("ds/shards/*.zst"))
    )
    assert [row["name"] for row in json.loads(shardpress("ls", "ds", "--json").stdout)] == [
        "data",
        "data/mixed",
        "other",
    ]
    assert shardpress("cat", "ds", "data/mixed", "--offset", "65000", "--length", "1K").stdout == DATA[65000:66024]
    assert b"sources match" in shardpress("verify", "ds", "--against", "data", "other", "--exclude", "*.tmp").stdout
    assert b"Differs: data/skip.tmp: it is not in" in shardpress("verify", "ds", "--against", "data", status=1).stdout
    assert shardpress("decompress", "ds", "-o", "out", "--only", "data", "--quiet").stdout == b""
    assert files.contents_of(tmp_path / "out") == {"data/mixed": DATA}


def test_info_shows_each_codec_and_level():
    shardpress("compress", "-", "-o", "ds", "--codec", "lz4", "--level", "4", input=DATA)
    sp.compress("other", "ds", codec="zstd", append=True)
    assert b"lz4, level 4, chunks of 64 KiB; zstd, level 3, chunks of 4 MiB" in shardpress("info", "ds").stdout


def test_a_lossy_job_says_so_everywhere(tmp_path):
    files.write(tmp_path, {"field": arrays.field().tobytes()})
    flags = ["--raw", "--dtype", "f32", "--error-bound", "1e-2", "--fill-value", "-7"]
    bound = b"a float may differ from its original by up to 0.01\n"
    assert shardpress("compress", "field", "-o", "ds", *flags).stdout.endswith(b"Lossy: " + bound)
    sp.compress("other", "ds", codec="lz4", filters="delta", dtype="uint8", append=True)
    info = shardpress("info", "ds").stdout
    assert b"bitpack, float32, error bound 0.01, fill value -7.0, chunks of 64 KiB: 1 shard, 19.5 KiB to " in info
    assert b"delta + lz4, uint8, level 1, chunks of 64 KiB: 1 shard, 5 B to " in info and info.endswith(bound)
    assert b"within their bound" in shardpress("verify", "ds", "--against", "field", "other").stdout


@pytest.mark.parametrize(
    ("bound", "shown"), [(4.324503825046122e-07, "4.32451e-07"), (0.1, "0.1"), (0.9999991, "1"), (250.0, "250")]
)
def test_a_bound_is_shown_short_and_never_smaller(bound, shown):
    assert rounded_up(bound) == shown


def test_a_missing_root_gives_no_warning_beside_the_report():
    sp.compress("data", "ds")
    os.remove("ds/manifest.json")
    assert "warning" not in shardpress("verify", "ds", "--against", "data", status=1).stderr
    assert shardpress("decompress", "ds", "-o", "out").stderr.count("run repair") == 1
    assert shardpress("ls", "ds").stderr.count("run repair") == 1
    assert not shardpress("repair", "ds").stderr


def test_only_a_few_files_of_a_lost_chunk_are_listed(tmp_path):
    files.write(tmp_path / "many", {str(number): DATA[:500] for number in range(30)})
    sp.compress("many", "ds")
    files.flip(*files.shards_of("ds"), 30)
    run = shardpress("decompress", "ds", "-o", "out", "--only", "many/*", status=1)
    assert run.stdout.count(b"cannot be read: ") == 5 and b"and 25 more" in run.stdout
    assert "the other one was restored" in run.stderr  # the folder
    assert len(json.loads(shardpress("verify", "ds", "--json", status=1).stdout)["damage"][0]["ranges"]) == 30


def test_a_scan_shows_that_it_moves():
    context = JobContext("scan")
    scan(Selection.from_description(describe("data"), StorageOptions(None)), context)
    record = JobRecord.new("compress", "ds").updated("running", context)
    assert record.describe_progress() == "preparing, 3 entries found" and "found" not in record.to_dict()


def test_forgetting_nothing_says_only_that():
    sp.compress("data", "ds", snapshot="one")
    assert shardpress("forget", "ds", "--keep-last", "1").stdout == b"Nothing to forget\n"


def test_a_name_that_is_not_whole_points_to_ls():
    sp.compress("data", "ds")
    assert "no entry 'mixed'; `shardpress ls` lists" in shardpress("cat", "ds", "mixed", status=1).stderr
    assert shardpress("ls", "ds", "--at", "monday", status=1).stderr.endswith("it has 'initial'\n")


def test_a_list_on_standard_input():
    shardpress("compress", "--files-from", "-", "-o", "ds", input=b"data/mixed\0other\0")
    assert sp.open("ds").names == ["data/mixed", "other"]


def test_damage_is_named_in_text_and_json():
    sp.compress("data", "ds", chunk_size="64KiB")
    [shard] = files.shards_of("ds")
    files.flip(shard, 1000)
    run = shardpress("verify", "ds", status=1)
    assert shard.name.encode() in run.stdout and b"cannot be read: data/mixed" in run.stdout
    assert f"shards/*-{shard.name.rpartition('-')[2]} is damaged" in run.stderr
    assert json.loads(shardpress("verify", "ds", "--json", status=1).stdout)["damage"][0]["entries"] == ["data/mixed"]
    assert shardpress("cat", "ds", "data/mixed", status=1).stdout == b""


@pytest.mark.parametrize("locale", [{}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}])
def test_odd_names_stay_text(tmp_path, locale):
    files.write(tmp_path / "odd", dict.fromkeys(files.ODD_NAMES, b"1"))
    env = os.environ | locale
    shardpress("compress", "odd", "-o", "ds", "--attr", "\x1b]0;title\a=\x9b", env=env)
    assert sp.open("ds").names == sorted(f"odd/{name}" for name in files.ODD_NAMES)
    listing = shardpress("ls", "ds", env=env).stdout.decode()
    assert len(listing.splitlines()) == 1 + len(files.ODD_NAMES)
    assert all(text in listing for text in (r"new\nline", r"esc\x1b[31m", "[bold]x", r"\xff\xfe"))
    assert shardpress("info", "ds", env=env).stdout.decode().replace("\n", "").isprintable()
    assert shardpress("cat", "ds", b"odd/\xff\xfe", env=env).stdout == b"1"
    shardpress("decompress", "ds", "-o", "out", env=env)
    assert files.snapshot(tmp_path / "out/odd") == files.snapshot(tmp_path / "odd")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["compress", "no\nsuch", "-o", "ds"], 1, r"no\nsuch': No such file or directory"),
        (["compress", "other", "-o", "data"], 1, "holds other files"),
        (["compress", "data", "-o", "data/ds"], 2, "is inside the source"),
        (["compress", "data", "-o", "ds", "--codec", "zip"], 2, "unknown codec"),
        (["compress", "data", "-o", "ds", "--level", "10", "--detach"], 2, "from 1 to 9, not 10"),
        (["compress", "data", "-o", "ds", "--attr", "k"], 2, "KEY=VALUE"),
        (["compress", "data", "-o", "ds", "--scheduler-file", "absent.json"], 1, "No such file"),
        (["verify", "ds", "--scheduler-file", "other"], 1, "not JSON with an address"),
        (["compress", "data", "-o", "ds", "--workers", "1", "--scheduler", "x"], 2, "only one of"),
        (["verify", "ds", "data"], 2, "put --against before it"),
        (["info", "data"], 1, "there is no dataset"),
        (["decompress", "other", "-o", "out"], 1, "it is not a folder"),
    ],
)
def test_errors_are_one_line(arguments, status, message):
    run = shardpress(*arguments, status=status)
    [line] = run.stderr.splitlines()
    assert line.startswith("error: ") and message in line and not run.stdout


@pytest.mark.parametrize(
    ("source", "path"), [("data", "data/mixed"), ("data", "data"), ("*/m*", "data"), ("**/m*", "data")]
)
def test_an_unreadable_source(source, path):
    prefix = []
    if os.geteuid() == 0:  # root reads anything until it gives that up
        setpriv = shutil.which("setpriv") or pytest.skip("root needs setpriv for this")
        prefix = [setpriv, "--bounding-set=-dac_override,-dac_read_search"]
    os.chmod(path, 0)
    run = shardpress("compress", source, "-o", "ds", status=1, prefix=prefix)
    os.chmod(path, 0o700)
    assert run.stderr == f"error: cannot read '{os.path.abspath(path)}': Permission denied\n"


def test_it_starts_a_cluster_or_joins_one():
    run = shardpress("compress", "data", "-o", "ds", "--workers", "1", "--json")
    assert json.loads(run.stdout)["entries"] == 3 and not run.stderr
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        shardpress("verify", "ds", "--scheduler", cluster.scheduler_address, "--device", "cpu")
        assert cluster.scheduler.n_tasks == 1


def test_a_log_gets_lines_of_progress():
    with open("huge", "wb") as file:
        file.truncate(1 << 40)
    code = "from shardpress.cli import main, progress; progress.LOG_SECONDS = 0.01; main()"
    command = [sys.executable, "-c", code, "compress", "huge", "-o", "ds", "--workers", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.endswith(" left\n"))
        finally:
            process.kill()
    assert line.startswith("Compressing: ") and "% of 1 TiB" in line and "\x1b" not in line


def test_the_bar_shows_rate_ratio_and_time_left_and_ctrl_c_stops_the_job():
    with open("huge", "wb") as file:
        file.truncate(1 << 40)
    screen, terminal = pty.openpty()
    command = [*COMMAND, "compress", "huge", "-o", "ds", "--workers", "0"]
    process = spawn(command, stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(terminal)
    shown = b""
    try:
        while b" left" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        process.wait(PATIENCE_SECONDS)
    finally:
        kill_group(process)
        os.close(screen)
    assert all(part in shown for part in (b"Compressing", b"% of 1 TiB", b"B/s", b"ratio "))
    assert process.returncode == 130 and not os.path.exists("ds/manifest.json")


def test_a_long_cat_into_a_file_shows_progress():
    content = bytes(17 << 20)
    shardpress("compress", "-", "-o", "ds", input=content)
    screen, terminal = pty.openpty()
    with open("out", "wb") as out, open(screen, "rb", buffering=0) as reader:
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
        subprocess.run([*COMMAND, "cat", "ds", "stdin"], stdout=out, stderr=terminal, env=env, check=True)
        os.close(terminal)
        shown = b""
        while b" left" not in shown:
            shown += reader.read(4096)
    assert b"94% of 17 MiB" in shown and os.path.getsize("out") == len(content)


def test_doctor():
    report = json.loads(shardpress("doctor", "--json").stdout)
    assert report["ok"] and {"cpu", "dask"} < {check["name"] for check in report["checks"]}
    assert any("cramjam" in check["detail"] and "zstandard" in check["detail"] for check in report["checks"])
