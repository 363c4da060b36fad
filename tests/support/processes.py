"""Real commands and services, each in a process group of its own."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil
from prometheus_client.parser import text_string_to_metric_families

from shardpress.cli.progress import VERBS
from tests.support import cues
from tests.support.files import REPOSITORY

COMMAND = [sys.executable, "-m", "shardpress"]
PATIENCE_SECONDS = 90


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def spawn(command, **options):
    """It hears Ctrl-C even if whatever started the tests does not."""
    command = ["env", "--default-signal=INT", *map(str, command)]
    return subprocess.Popen(command, start_new_session=True, text=True, **options)


def without_progress(stderr):
    """On a busy machine any job may last long enough to log some."""
    return re.sub(rf"(?m)^({'|'.join(VERBS.values())}): .*\n", "", os.fsdecode(stderr))


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with process:  # closes its pipes, and waits
        pass


def environment(folder, **more):
    """Clients find the service of `folder`, and its workers take cues."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")])),
        "DASK_SHARDPRESS__STATE_DIRECTORY": str(folder / "state"),
        "DASK_SHARDPRESS__DASHBOARD_ADDRESS": "127.0.0.1:0",
        "DASK_SHARDPRESS__PORT": "0",
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([cues.__name__]),
        cues.VARIABLE: str(folder / "cues"),
        **more,
    }


def metrics_at(url):
    """Keyed by name, and then the values of the labels in the order of their names."""
    with urllib.request.urlopen(url) as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name, *(text for _, text in sorted(sample.labels.items()))): sample.value for sample in samples}


def listed_jobs(client):
    """Oldest first."""
    from shardpress.jobs.query import Query
    from shardpress.service.connect import link_to

    found = link_to(client).ask("search", Query(), 9999)
    return sorted([*found.active, *found.ended.values()], key=lambda record: record.submitted)


class Service:
    """`shardpress serve`, with two CPU workers unless it is given a file."""

    def __init__(self, folder, config=None, **variables):
        folder.mkdir(exist_ok=True)
        cpus = {"DASK_SHARDPRESS__DEVICE": "cpu", "DASK_SHARDPRESS__WORKERS": "2"}
        self.env = environment(folder, **({} if config else cpus) | variables)
        self.cues, self.log = cues.Cues(folder / "cues"), folder / "log"
        self._flags = ["--config", config] if config else []
        self.start()

    def start(self, *, another_build=False, may_die=False):
        program = [sys.executable, "-m", "tests.support.another_build"] if another_build else COMMAND
        with self.log.open("a") as log:
            self.process = spawn(
                [*program, "serve", "--json", *self._flags], env=self.env, stdout=subprocess.PIPE, stderr=log
            )
        line = self.process.stdout.readline()
        assert line or may_die, self.log.read_text()
        self.facts = json.loads(line) if line else self.facts
        self.where = ["--scheduler-file", self.facts["scheduler_file"]]
        self.token = (self.facts["dashboard"] or "").partition("token=")[2]

    def jobs(self, *flags):
        return json.loads(self.run("jobs", "--json", *flags).stdout)

    def run(self, *arguments, status=0):
        command = [*COMMAND, *map(str, arguments)]
        run = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert run.returncode == status, run.stderr
        return run

    def spawn(self, *arguments):
        return spawn([*COMMAND, *arguments], env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        found = []
        for child in children:
            with suppress(psutil.Error):
                found += [child] * any("spawn_main" in word for word in child.cmdline())
        return found

    def metrics(self, *, with_token=False):
        return metrics_at(self.facts["metrics"] + f"?token={self.token}" * with_token)

    def kill(self):
        kill_group(self.process)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
