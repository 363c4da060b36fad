"""The service's settings, and the examples in configs/."""

import copy
import json
import os
import shutil
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urljoin

import dask
import pytest

import shardpress as sp
from shardpress.engine.sizing import size_for_gpu
from shardpress.service.settings import JobLimits, Settings, load_settings, settings_of
from shardpress.sizes import GIB, MIB
from tests.support import files
from tests.support.processes import Service, environment, kill_group, spawn, wait_until

pytestmark = pytest.mark.long

CONFIGS = files.REPOSITORY / "configs"


@pytest.fixture(autouse=True)
def own_dask_config():
    before = copy.deepcopy(dask.config.config)
    yield
    dask.config.config.clear()
    dask.config.config.update(before)


def load(text, encoding="utf-8"):
    Path("config.yaml").write_text(text, encoding)
    return load_settings("config.yaml")


def test_the_environment_is_above_the_file_which_is_above_dasks_own(monkeypatch):
    dask.config.set({"shardpress": {"workers": 1, "port": 1, "jobs": {"running": 1}}})
    monkeypatch.setenv("DASK_SHARDPRESS__THREADS_PER_WORKER", "3")
    monkeypatch.setenv("DASK_SHARDPRESS__JOBS__HISTORY", "3")
    settings = load("shardpress: {workers: 2, threads-per-worker: 2}\ndistributed: {scheduler: {worker_ttl: 7s}}")
    assert (settings.port, settings.workers, settings.threads_per_worker) == (1, 2, 3)
    assert (settings.jobs.running, settings.jobs.history) == (1, 3)
    assert dask.config.get("distributed.scheduler.worker-ttl") == "7s"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_write_them(encoding):
    text = (
        "---\r\nshardpress:\r\n    device: GPU\r\n    gpus: 0, 1\r\n    workers: '2'\r\n    dashboard_address: 9000\r\n"
    )
    expected = Settings(device="gpu", gpus=("0", "1"), workers=2, dashboard_address="127.0.0.1:9000")
    assert load(text, encoding) == expected


@pytest.fixture(params=["--config", "Dask's file", "environment"])
def load_one(request, monkeypatch):
    """Loads one setting from each of the sources in turn."""

    def load_one(key, text):
        if request.param == "environment":
            monkeypatch.setenv(f"DASK_SHARDPRESS__{key.replace('-', '_').upper()}", text)
        elif request.param == "--config":
            return load(f"shardpress:\n  {key}: {text}\n")
        else:
            write_dasks_file(f"shardpress:\n  {key}: {text}\n", monkeypatch)
        return load_settings(None)

    return load_one


def write_dasks_file(text, monkeypatch):
    Path("dask.yaml").write_text(text)
    monkeypatch.setattr(dask.config, "paths", ["dask.yaml"])
    dask.config.refresh(paths=["dask.yaml"])


SPELLINGS = {
    "device": {"CPU": "cpu", "' Gpu '": "gpu", "''": "auto"},
    "gpus": {"0,1": ("0", "1"), "1 0": ("1", "0"), "[0, '1']": ("0", "1"), "'2'": ("2",), "GPU-1f": ("GPU-1f",)},
    "workers": {'"4"': 4, "'+4'": 4, "007": 7, "08": 8, "'010'": 10, "0x10": 16, "1_000": 1000, "": None},
    "memory-limit": {"4 GB": 4 * 10**9, "4G": 4 * 10**9, "1.5gib": 3 << 29, "4e9": 4 * 10**9, "Auto": "auto", "'0'": 0},
    "host": {"LOCALHOST": "LOCALHOST", "'[::1]'": "[::1]"},
    "dashboard-address": {"no": None, "'False'": None, "off": None, "0": "127.0.0.1:0", ":80": "127.0.0.1:80"},
    "state-directory": {"/a/größe/": "/a/größe"},
    "insecure": {"yes": True, "1": True, "'ON'": True, "no": False, "0": False, "'false'": False},
}
MISTAKES = {
    "device": ["no", "cuda", "[cpu]"],
    "gpus": ["0", "0,0", "0.1", "[]", "[true]", "[[0]]", "0-3"],
    "workers": ["true", "0", "1025", "1.000", "2.5", "1,000", "1:30", "four", "[4]"],
    "memory-limit": ["true", "false", "0.5", "-1", "4,5 GB", "1e999", "nan", "50%", "[1]"],
    "host": ["no", "127.1", "localhost:80"],
    "dashboard-address": ["true", "65536", "localhost", "[80]"],
    "state-directory": ["false", "2024", '"a\\0"'],
    "tls": ["2", "maybe"],
    "jobs": ["4"],
}


@pytest.mark.parametrize(("key", "text"), [(key, text) for key, texts in SPELLINGS.items() for text in texts])
def test_ordinary_spellings(load_one, key, text):
    assert load_one(key, text) == Settings(**{key.replace("-", "_"): SPELLINGS[key][text]})


@pytest.mark.parametrize(("key", "text"), [(key, text) for key, texts in MISTAKES.items() for text in texts])
def test_a_wrong_value_names_its_key(load_one, key, text):
    with pytest.raises(sp.UsageError, match=rf"shardpress\.{key}[ .]"):
        load_one(key, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shardpress: {workers: 010}", "line 1 sets shardpress.workers to 010, which YAML reads as 8"),
        ("shardpress: {gpus: [0, 011]}", "shardpress.gpus.1 to 011, which YAML reads as 9"),
        ("shardpress:\n  jobs:\n    history: 1:30", "line 3 sets shardpress.jobs.history to 1:30, .* as 90"),
        ("logging: &a {port: 0100}\nshardpress: *a", "shardpress.port to 0100"),
        ("shardpress: {port: 1, port: 2}", "shardpress.port, which comes twice"),
        ("shardpress: {port: 1}\nshardpress: {workers: 2}", "line 2 sets shardpress, which comes twice"),
    ],
)
def test_what_yaml_would_misread_is_refused_in_any_file(text, message, monkeypatch):
    with pytest.raises(sp.UsageError, match=rf"'config\.yaml'.*{message}"):
        load(text)
    write_dasks_file(text, monkeypatch)
    with pytest.raises(sp.UsageError, match=rf"'dask\.yaml'.*{message}"):
        load_settings(None)


def test_dasks_own_keys_are_read_as_dask_reads_them(monkeypatch):
    write_dasks_file("shardpress: {workers: 2}\nother: {a: 010, a: 1}", monkeypatch)
    assert load("distributed: {scheduler: {worker-ttl: 1:30}}").workers == 2
    assert dask.config.get("distributed.scheduler.worker-ttl") == 90


def test_clients_and_schedulers_check_only_their_own_keys(tmp_path):
    dask.config.set({"shardpress": {"workers": "many", "state_directory": tmp_path, "jobs": {"running": "4"}}})
    assert settings_of("state-directory").state_directory == str(tmp_path)
    assert settings_of("jobs").jobs == JobLimits(running=4)
    dask.config.set({"shardpress": {"state_directory": 5, "jobs": {"running": True}}})
    for key in ("state-directory", "jobs.running"):
        with pytest.raises(sp.UsageError, match=f"shardpress.{key} must be"):
            settings_of(key.partition(".")[0])


@pytest.mark.parametrize(
    ("lanes", "batch_size", "expected"),
    [(" 4 ", "16 mib", (4, 16 * MIB)), ("+4", "8 MB", (4, 8 * 10**6)), (" ", "", (8, 64 * MIB))],
)
def test_spellings_of_lanes_and_batch_size(monkeypatch, lanes, batch_size, expected):
    monkeypatch.setenv("SHARDPRESS_LANES", lanes)
    monkeypatch.setenv("SHARDPRESS_BATCH_SIZE", batch_size)
    assert size_for_gpu(8, 80 * GIB)[:2] == expected


@pytest.mark.parametrize(
    "setting", ["LANES=1.5", "LANES=4K", "LANES=0", "LANES=-1", "LANES=true", "BATCH_SIZE=1,5GB", "BATCH_SIZE=0"]
)
def test_wrong_lanes_or_batch_size_name_their_variable(monkeypatch, setting):
    name, text = f"SHARDPRESS_{setting}".split("=")
    monkeypatch.setenv(name, text)
    with pytest.raises(sp.UsageError, match=f"{name} must be .*, not '{text}'"):
        size_for_gpu(8, 80 * GIB)


@pytest.mark.parametrize("text", ["", "# nothing\n", "shardpress:\n", "shardpress:\n  workers:\n  jobs:\n"])
def test_nothing_means_the_defaults(text):
    assert load(text) == Settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shardpress: {wrokers: 2}", r"'shardpress.wrokers' .*did you mean shardpress.workers\?"),
        ("shardpress: {jobs: {histroy: 2}}", r"did you mean shardpress.jobs.history\?"),
        ("shardpress: {history: 2}", r"did you mean shardpress.jobs.history\?"),
        ("shardpres: {workers: 2}", r"did you mean shardpress\?"),
        ("workers: 2", r"did you mean shardpress.workers\?"),
        ("distributed: {schedular: {}}", r"did you mean distributed.scheduler\?"),
        ("shardpress: {zzz: 1}", "the keys there are dashboard-address, device"),
        ("shardpress:\n  memory-limit: 1GB\n  memory_limit: 2GB", "line 3 .*comes twice"),
        ("shardpress:\n\tworkers: 2", "line 2 .*indent with spaces"),
        ("shardpress:\n  workers:\xa02\n  port: 1", "no-break spaces"),
        ("shardpress: 2", "must hold keys"),
        ("- shardpress", "must hold keys"),
        ("logging: &a {b: *a}", "refers to itself"),
        ("shardpress: {workers: yes}", "workers must be a whole number"),
        ("shardpress: {gpus: {0, 1}}", r"shardpress.gpus.0 is no name; write a list as \[0, 1\]"),
        ("shardpress: {gpus: 0,1}", "shardpress.1 is no name"),
        ("logging: {no: info}", "logging.False is no name"),
        ("shardpress: {gpus: 2}", "gpus must be a list"),
        ("shardpress: {gpus: [0], device: cpu}", "gpus is set, but"),
        ("shardpress: {memory-limit: 8}", "memory-limit must be"),
        ("shardpress: {insecure: maybe}", "true or false"),
        ("shardpress: {tls: false}", "can run code as you; set shardpress.insecure"),
        ("shardpress: {host: 0.0.0.0}", "not loopback; set shardpress.insecure"),
        ("shardpress: {dashboard-address: '0.0.0.0:80'}", "travel unencrypted; set shardpress.insecure"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(sp.UsageError, match=message):
        load(text)


def test_a_misspelt_variable_is_named(monkeypatch):
    monkeypatch.setenv("DASK_SHARDPRESS__WORKER", "2")
    with pytest.raises(sp.UsageError, match=r"the environment; did you mean shardpress.workers\?"):
        load_settings(None)


@pytest.mark.parametrize("example", sorted(path.name for path in CONFIGS.glob("*.yaml")))
def test_check_prints_settings_that_load_again(example):
    printed = files.python("-m", "shardpress", "serve", "--config", CONFIGS / example, "--check", check=True).stdout
    assert load_settings(str(CONFIGS / example)) == load(printed) != Settings()


@pytest.mark.parametrize(
    ("example", "variables"),
    [
        ("cpu.yaml", {}),
        ("cpu.yaml", {"DASK_SHARDPRESS__TLS": "false", "DASK_SHARDPRESS__INSECURE": "true"}),
        pytest.param("one-gpu.yaml", {}, marks=pytest.mark.gpu),
        pytest.param("multi-gpu.yaml", {"DASK_SHARDPRESS__GPUS": "[0]"}, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.long
def test_an_example_serves_a_job(tmp_path, example, variables):
    with Service(tmp_path / "service", CONFIGS / example, **variables) as service:
        assert service.facts["address"].startswith("tcp" if "DASK_SHARDPRESS__TLS" in variables else "tls")
        [device] = json.loads(service.run("compress", "large", "-o", "ds", "--json", *service.where).stdout)["devices"]
    assert device[:3] in example and sp.verify("ds", against="large").ok


@pytest.fixture
def script_env(tmp_path):
    shutil.which("openssl") or pytest.skip("the openssl program is not installed")
    return environment(
        tmp_path, PATH=os.pathsep.join([str(tmp_path / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_scripts_for_several_nodes(script_env, device):
    env = script_env | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
    scheduler = [CONFIGS / "multi-node/scheduler.sh", "--port=0", "--dashboard-address=127.0.0.1:0"]
    nodes = [spawn([*words, "--host=127.0.0.1"], env=env) for words in (scheduler, [CONFIGS / "multi-node/worker.sh"])]
    try:
        wait_until(lambda: os.path.exists("state/scheduler.json"))
        job_id = files.python("-m", "shardpress", "compress", "large", "-o", "ds", "--detach", cwd=".", env=env).stdout
        run = files.python("-m", "shardpress", "jobs", job_id.strip(), "--wait", "--json", env=env, timeout=90)
        assert json.loads(run.stdout)["devices"][0].startswith(device)
        assert json.loads(Path("state/scheduler.json").read_text())["address"].startswith("tls://")
        link = files.python("-m", "shardpress", "dashboard", env=env).stdout.strip()
        with urllib.request.urlopen(link) as page, urllib.request.urlopen(urljoin(link, "/metrics")) as metrics:
            assert job_id.strip().encode() in page.read() and b"127.0.0.1" not in metrics.read()
        with pytest.raises(OSError, match="403"):
            urllib.request.urlopen(urljoin(link, "/status"))
        assert os.path.exists("state/jobs.sqlite")
    finally:
        for node in nodes:
            kill_group(node)
    assert sp.verify("ds", against="large").ok


def test_the_slurm_script_with_a_stand_in_for_srun(script_env, tmp_path):
    (files.write(tmp_path, {"bin/srun": b'#!/bin/sh\nshift\nexec "$@" --host 127.0.0.1\n'}) / "bin/srun").chmod(0o755)
    (tmp_path / "configs").symlink_to(CONFIGS)
    slurm = {"SLURM_SUBMIT_DIR": str(tmp_path), "SLURM_CPUS_PER_TASK": "2", "SCHEDULER_HOST": "127.0.0.1"}
    batch = spawn([CONFIGS / "slurm.sbatch", "large", "-o", "ds"], env=script_env | slurm)
    try:
        assert batch.wait(120) == 0
    finally:
        kill_group(batch)
    assert sp.verify("ds", against="large").ok and not list(tmp_path.glob(".shardpress-*"))
