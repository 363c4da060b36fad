"""The files under configs for running and watching a service, with Prometheus and systemd's own checkers."""

import json
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

import shardpress as sp
from tests.support.files import REPOSITORY
from tests.support.processes import kill_group, spawn, wait_until

pytestmark = pytest.mark.long

MONITORING = REPOSITORY / "configs/monitoring"
RULES = {rule["alert"]: rule for rule in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]}
# For each alert: series, a value a minute, that are healthy for ten minutes and then are not.
CASES = {
    "ShardpressDown": {'up{job="shardpress"}': "1x10 0x20"},
    "ShardpressKeepsRestarting": {"shardpress_start_time_seconds": "1x5 2x4 3+1x20"},
    "ShardpressHasNoWorker": {"shardpress_workers_usable": "0x2 2x7 0x20"},
    "ShardpressWorkerUnusable": {"shardpress_worker_usable": "1x10 0x20"},
    "ShardpressJobFailed": {"shardpress_last_failure_time_seconds": "-1000x20 1200x10"},
    "ShardpressJobStalled": {"shardpress_job_stalled_seconds": "600+60x30"},
    "ShardpressQueueIsOld": {"shardpress_longest_queued_seconds": "20700+60x30"},
    "ShardpressManyRetries": {"shardpress_retries_total": "0+1x10 10+5x20"},
    "ShardpressGpuMemoryFull": {
        "shardpress_gpu_memory_used_bytes": "50x10 99x20",
        "shardpress_gpu_memory_size_bytes": "100x31",
    },
}


def run(program, *arguments, **options):
    command = [shutil.which(program) or pytest.skip(f"{program} is not installed"), *arguments]
    done = subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_each_alert_fires_when_it_should_and_not_before(tmp_path):
    def case(name):
        firing = f'count(ALERTS{{alertname="{name}", alertstate="firing"}})'
        return {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": series, "values": values} for series, values in CASES[name].items()],
            "promql_expr_test": [
                {"expr": firing, "eval_time": "10m", "exp_samples": []},
                {"expr": firing, "eval_time": "29m", "exp_samples": [{"labels": "{}", "value": 1}]},
            ],
        }

    tests = {"rule_files": [str(MONITORING / "alerts.yaml")], "tests": list(map(case, RULES))}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    run("promtool", "check", "config", MONITORING / "prometheus.yaml")
    run("promtool", "test", "rules", tmp_path / "tests.yaml")


def test_prometheus_scrapes_a_service_and_answers_the_dashboards_queries(service, client, tmp_path):
    def query(expression):
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://{address}/api/v1/query?{urlencode({'query': expression})}") as reply,
        ):
            return json.load(reply)["data"]["result"]
        return None

    service.cues.hold("large", 9 * 65536)
    running = sp.submit("large", "ds", shard_size=65536)
    assert sp.submit("absent", "failed").wait()
    wait_until(lambda: ("shardpress_job_stalled_seconds", running.id) in service.metrics())
    with urllib.request.urlopen(service.facts["metrics"]) as reply:
        ours = "".join(line for line in reply.read().decode().splitlines(True) if "shardpress_" in line)
    run("promtool", "check", "metrics", input=ours)
    names = set(re.findall(r"shardpress_\w+", ours))
    assert all(set(re.findall(r"shardpress_\w+", rule["expr"])) <= names for rule in RULES.values())

    target = urlsplit(service.facts["metrics"]).netloc
    config = (MONITORING / "prometheus.yaml").read_text().replace("15s", "200ms").replace("127.0.0.1:8787", target)
    (tmp_path / "prometheus.yaml").write_text(config)
    shutil.copy(MONITORING / "alerts.yaml", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    prometheus = spawn(["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"])
    try:
        wait_until(lambda: query("count_over_time(up[1m]) > 3"))
        assert {alert["metric"]["alertname"] for alert in query("ALERTS")} == {"ShardpressJobFailed"}
        for panel in json.loads((MONITORING / "grafana.json").read_text())["panels"]:
            for expression in (each["expr"] for each in panel["targets"]):
                assert set(re.findall(r"shardpress_\w+", expression)) <= names
                found = query(re.sub(r"\$__\w+", "1m", expression).replace("$instance", target))
                assert found == [] if "_gpu_" in expression else found, expression
    finally:
        kill_group(prometheus)
        service.cues.release("large")
    running.result()


def test_systemd_takes_the_unit(tmp_path):
    unit = (REPOSITORY / "configs/shardpress@.service").read_text()
    (tmp_path / "shardpress@.service").write_text(unit.replace("/opt/shardpress/bin/shardpress", sys.executable))
    assert "shardpress@" not in run("systemd-analyze", "verify", tmp_path / "shardpress@.service")
