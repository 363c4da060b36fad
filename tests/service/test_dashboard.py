"""The dashboard in a real browser, the metrics, and a job in a notebook."""

import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import distributed
import pytest

import shardpress as sp
from shardpress.display import printable, readable
from shardpress.engine.stages import STAGES
from tests.support import files, samples
from tests.support.processes import Service, wait_until

pytestmark = pytest.mark.long

HOSTILE = '<script>window.hacked=1<\\script><img src=x onerror=window.hacked=1>$$x$$"\n' + os.fsdecode(b"\xff")
SHOWN = '<script>window.hacked=1<\\script><img src=x onerror=window.hacked=1>$$x$$"\\n\\xff'
ORDINARY = "年次\u3000報告 \u0645\u06cc\u200c\u0631\u0648\u0645 👩\u200d🔬\xa0x"


@pytest.fixture
def held_job(service, client):
    """Only the last shard waits: bundles start in any order, so more could take all of a worker's lanes."""
    service.cues.hold("large", 9 * 65536)
    job = sp.submit("large", HOSTILE, chunk_size=4096, shard_size=65536)
    wait_until(lambda: job.progress.done == 9 * 65536)
    yield job
    service.cues.release("large")
    job.result()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert page.evaluate("window.hacked") is None and not errors


def tile(page, label):
    return page.locator(".tile", has_text=re.compile(f"^{label}")).locator("b")


def test_the_page_shows_a_job_live_and_its_name_stays_text(service, held_job, page):
    page.goto(service.facts["dashboard"].replace("compression", "workers"))
    page.wait_for_function("window.Bokeh?.documents.length")  # Dask's own page has its WebSocket
    page.get_by_role("link", name="Compression").click()
    assert "token" not in page.url

    row = page.locator(f"#job-{held_job.id}")
    text = row.inner_text()
    assert all(part in text for part in (SHOWN, "running", "90% of 640 KiB", f"{held_job.progress.ratio:.2f}", "left"))
    assert [row.locator(f".{stage}").count() for stage in STAGES] == [1] * 5
    heights = "[...document.querySelectorAll('polyline')].map(line => Math.min(...[...line.points].map(p => p.y)))"
    wait_until(lambda: len(tops := page.evaluate(heights)) == 2 and min(tops) < 100)
    assert tile(page, "Throughput").inner_text().endswith(" MB/s") and "MB/s" in page.locator(".y").inner_text()

    row.locator(".id").click()
    later = sp.submit("small", "later")
    page.locator(f"#job-{later.id}").wait_for()
    service.cues.release("large")
    row.get_by_text("100% of 640 KiB").wait_for()
    assert page.evaluate("getSelection().toString()").strip() == held_job.id


def test_any_job_is_found_and_tells_what_happened(service, client, held_job, page, tmp_path):
    os.mkfifo(files.write(tmp_path / ORDINARY, {"file": b"1"}) / "pipe")
    warned, failed = sp.submit(ORDINARY, "warned", level=5), sp.submit(f"<b>{ORDINARY}", "failed")
    assert warned.wait() and failed.wait()
    for job in [sp.submit("absent", f"filler{number}") for number in range(55)]:
        job.wait()
    service.cues.release("large")
    held_job.wait()
    page.goto(service.facts["dashboard"])
    assert page.locator("tbody tr").first.get_attribute("id") == f"job-{held_job.id}"
    assert service.metrics()["shardpress_job_info", held_job.id, "compress", "done"] == 1

    page.get_by_role("link", name="All jobs").click()
    page.get_by_role("link", name="Older jobs").click()
    assert f"<b>{ORDINARY}': No such file" in page.locator(f"#job-{failed.id}").text_content()
    assert page.locator(f"#job-{warned.id} .status").inner_text() == "done, 1 warning"
    page.get_by_label("Text").fill("報告")
    page.wait_for_timeout(1200)  # a refresh must not empty the field
    page.get_by_label("Status").select_option("done")
    page.get_by_role("button", name="Find").click()
    page.wait_for_url(re.compile("status=done"))
    page.locator("tbody a").click()
    assert page.url.endswith(f"/compression/jobs/{warned.id}")
    text = " ".join(filter(None, re.split("[ \n]", page.locator("main").text_content())))
    assert f"skipped the FIFO '{tmp_path}/{ORDINARY}/pipe'" in text and "the codec" in text
    assert page.locator("#fact-Sources bdi").text_content() == f"{tmp_path}/{ORDINARY}"
    assert page.locator("#fact-level dd").inner_text() == "5"

    home = page.url.partition("/jobs")[0]
    for path, words in {
        f"/jobs/{failed.id}": f"shardpress retry {failed.id}",
        "/jobs/%3Cb%3E": "there is no job '<b>'",
        "/jobs?text=nothing+like+it": "Try fewer filters",
        "/jobs?since=%22%3E%3Cb%3E": "'\"><b>' is no time",
        f"/jobs/{held_job.id}": SHOWN,
        "/jobs": "filler54",
        "": SHOWN,
    }.items():
        page.goto(home + path)
        assert words in page.locator("main").inner_text()
        for width in (320, 700, 1169, 1201):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path
    colours = """["queued", "running", "done", "warned", "failed", "cancelled"].map((name) => {
        const badge = document.querySelector(".status");
        badge.className = `status ${name}`;
        return getComputedStyle(badge).backgroundColor;
    })"""
    assert len(set(page.evaluate(colours))) == 6


def test_the_rates_are_those_of_the_moment(service, client, page):
    files.write(Path(), {"steady": samples.mixed(1 << 20, 3) * 60})
    with open("doomed", "wb") as file:
        file.write(b"1" * (64 << 20))
    service.cues.hold("doomed", 48 << 20)
    doomed = sp.submit("doomed", "doomed.sp", shard_size="64MiB")
    wait_until(lambda: doomed.progress.done >= 40 << 20)
    service.cues.give("slow-steady", seconds=0.3)
    steady = sp.submit("steady", "steady.sp", chunk_size=4096, shard_size=1 << 16)
    wait_until(lambda: steady.progress.done)
    assert doomed.cancel()

    def handled():
        return [service.metrics()["shardpress_worker_decoded_bytes_total", name] for name in "01"]

    service.cues.release("doomed")
    for _ in range(2):  # each worker counts on, also the one whose bytes were taken back
        before = handled()
        wait_until(lambda before=before: all(now > then for now, then in zip(handled(), before, strict=True)))
    assert steady.progress.done < 30 << 20
    page.goto(service.facts["dashboard"])
    assert tile(page, "Throughput").inner_text() != "0.0 MB/s"
    tile(page, "Limited by").get_by_text("read").wait_for()

    hung = service.workers()[0]
    hung.suspend()
    try:
        row = page.locator("tr", has_text="It has not answered for")
        assert "0.0 MB/s" in row.inner_text() and service.metrics()[("shardpress_workers_usable",)] == 1
    finally:
        hung.resume()
    row.wait_for(state="detached")
    assert steady.cancel()


def test_the_page_says_when_the_service_is_gone_and_comes_back(tmp_path, page):
    with Service(tmp_path / "service", DASK_SHARDPRESS__WORKERS="1") as service:
        page.goto(service.facts["dashboard"])
        assert "shardpress compress FOLDER" in page.locator(".empty").first.inner_text()
        alert = page.get_by_role("alert")
        service.kill()
        assert alert.inner_text(timeout=30_000) and not tile(page, "Throughput").is_visible()
        service.start()
        job_id = service.run("compress", "small", "-o", "ds", "--detach").stdout.strip()
        page.locator(f"#job-{job_id}").wait_for()
        assert not alert.is_visible() and tile(page, "Throughput").is_visible()


def test_the_metrics_have_the_same_figures(service, held_job):
    metrics, job = service.metrics(with_token=True), held_job.id
    assert metrics["shardpress_job_info", f"{os.getcwd()}/{SHOWN}", job, "compress", "running"] == 1
    assert [metrics[f"shardpress_job_{name}_bytes", job] for name in ("done", "size")] == [9 * 65536, 10 * 65536]
    assert metrics["shardpress_job_compression_ratio", job] == held_job.progress.ratio
    assert metrics["shardpress_job_left_seconds", job] > 0 and metrics["shardpress_jobs", "running"] == 1
    assert all(metrics["shardpress_job_stage_seconds", job, stage] > 0 for stage in ("read", "kernel", "write"))
    wait_until(lambda: service.metrics().get(("shardpress_job_stalled_seconds", job)))


@pytest.mark.gpu
def test_the_gpus_figures_are_those_of_nvidia_smi(tmp_path):
    def of_the_card():
        query = ["nvidia-smi", "--query-gpu=memory.used,memory.total", "--format=csv,noheader,nounits"]
        return [int(mib) << 20 for mib in subprocess.check_output(query, text=True).splitlines()[0].split(",")]

    def figure(name):
        return service.metrics().get((f"shardpress_gpu_{name}", "0"), 0)

    with open("endless", "wb") as file:
        file.truncate(1 << 40)
    with Service(tmp_path / "service", files.REPOSITORY / "configs/one-gpu.yaml") as service:
        service.run("compress", "endless", "-o", "ds", "--detach")
        wait_until(lambda: 0 < figure("use_ratio") <= 1)
        assert figure("memory_size_bytes") == pytest.approx(of_the_card()[1], rel=0.01)
        wait_until(lambda: abs(figure("memory_used_bytes") - of_the_card()[0]) < 1 << 30)  # the driver's own differs
        with urllib.request.urlopen(service.facts["dashboard"]) as response:
            assert 'aria-label="GPU memory"' in response.read().decode()


def test_only_characters_that_mislead_become_escapes():
    assert printable(ORDINARY) == ORDINARY and readable(f"cannot read {ORDINARY!r}") == f"cannot read '{ORDINARY}'"
    odd = "\x1b[2J\u202egnp.exe\u2028\x85\ufeff\\u3000"
    assert printable(odd) == r"\x1b[2J\u202egnp.exe\u2028\x85\ufeff\u3000" and readable(repr(odd)) == repr(odd)


def test_a_job_shows_itself_in_a_notebook(held_job):
    shown = held_job._repr_html_()
    assert '<progress value="0.900">' in shown and "90% of 640 KiB" in shown
    assert "&lt;script&gt;" in shown and "<script" not in shown and "<img" not in shown


def test_a_users_dashboard_gets_the_page_under_its_prefix():
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options, scheduler_kwargs={"http_prefix": "/dask"}) as client:
        sp.compress("small", "ds", device="cpu")
        site = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}"
        with urllib.request.urlopen(f"{site}/dask/compression") as page:
            assert b"in memory only" in page.read()


def test_jobs_run_where_the_page_cannot_be_added(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "shardpress.service.monitor.page", None)
    with distributed.Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0"):
        assert sp.compress("small", "ds", device="cpu").names == ["small"]
    assert "this cluster has no dashboard page" in caplog.text
