"""The dashboard's page in a real browser, the metrics, and a job in a notebook."""

import os
import shutil
import sys
import urllib.request

import distributed
import pytest

import shardpress as sp
from shardpress.engine.stages import STAGES
from tests.support.processes import wait_until

HOSTILE = '<script>window.hacked=1<\\script><img src=x onerror=window.hacked=1>$$x$$"\n' + os.fsdecode(b"\xff")
SHOWN = '<script>window.hacked=1<\\script><img src=x onerror=window.hacked=1>$$x$$"\\n\\xff'


@pytest.fixture
def held_job(service, client):
    """Only the last shard waits: bundles start in any order, so more could take all of a worker's lanes."""
    service.cues.hold("large", 9 * 65536)
    job = sp.submit("large", HOSTILE, chunk_size=4096, shard_size=65536)
    wait_until(lambda: job.progress.done == 9 * 65536)
    yield job
    service.cues.release("large")
    job.result()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium).new_page(viewport={"width": 1400, "height": 900})


def test_the_page_shows_a_job_live_and_its_name_stays_text(service, held_job, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    service.run("compress", "<b>absent", "-o", "ds", "--detach", status=1)
    page.goto(service.facts["dashboard"].replace("compression", "workers"))
    page.get_by_role("link", name="Compression").click()

    row = page.locator("tr", has_text=held_job.id)
    text = row.inner_text()
    assert all(part in text for part in (SHOWN, "running", "90% of 640 KiB", f"{held_job.progress.ratio:.2f}", "0:0"))
    assert [row.locator(f".{stage}").count() for stage in STAGES] == [1] * 5
    assert "<b>absent': No such file" in page.locator("tr", has_text="cannot read").inner_text()
    lines = "[...Bokeh.documents[0].all_models].filter(model => model.data?.ys?.length).map(model => model.data.ys)"
    page.wait_for_function(f"{lines}.some(ys => ys.length == 2 && ys.flat().some(rate => rate > 0))")

    service.cues.release("large")
    row.get_by_text("100% of 640 KiB").wait_for()
    assert page.evaluate("window.hacked") is None and not errors


def test_the_metrics_have_the_same_figures(service, held_job):
    metrics, job = service.metrics(), held_job.id
    assert metrics["shardpress_job_info", f"{os.getcwd()}/{SHOWN}", job, "compress", "running"] == 1
    assert [metrics[f"shardpress_job_{name}_bytes", job] for name in ("done", "size")] == [9 * 65536, 10 * 65536]
    assert metrics["shardpress_job_compression_ratio", job] == held_job.progress.ratio
    assert metrics["shardpress_job_left_seconds", job] > 0 and metrics["shardpress_jobs", "running"] == 1
    assert all(metrics["shardpress_job_stage_seconds", job, stage] > 0 for stage in ("read", "kernel", "write"))
    wait_until(lambda: all(service.metrics()["shardpress_worker_decoded_bytes_total", name] for name in "01"))


def test_a_job_shows_itself_in_a_notebook(held_job):
    shown = held_job._repr_html_()
    assert '<progress value="0.900">' in shown and "90% of 640 KiB" in shown
    assert "&lt;script&gt;" in shown and "<script" not in shown and "<img" not in shown


def test_a_users_dashboard_gets_the_page_under_its_prefix():
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options, scheduler_kwargs={"http_prefix": "/dask"}) as client:
        sp.compress("small", "ds", device="cpu")
        with urllib.request.urlopen(
            f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/dask/compression"
        ) as page:
            assert b"<title>" in page.read() and page.status == 200


def test_jobs_run_where_the_page_cannot_be_added(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "shardpress.service.monitor.page", None)
    with distributed.Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0"):
        assert sp.compress("small", "ds", device="cpu").names == ["small"]
    assert "this cluster has no dashboard page" in caplog.text
