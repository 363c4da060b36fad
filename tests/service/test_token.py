"""No route of a service answers without its token, and the open ones say nothing private."""

import http.client
import json
import os
import re
import stat
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import distributed
import psutil
import pytest
from tornado.routing import PathMatches

import shardpress as sp
from shardpress.service import launch
from shardpress.service.state_folder import StateFolder
from tests.support.processes import wait_until

pytestmark = pytest.mark.long

OPEN = {"/health", "/metrics"}
WEB_SOCKET = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
WEB_SOCKET |= {"Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg=="}


def fetch(service, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(service.facts["dashboard"]).netloc, timeout=60)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    response.text = "" if response.status == 101 else response.read().decode(errors="replace")
    connection.close()
    return response


def patterns_of(dask_scheduler):
    """Of every route, in Tornado's application and in those that it holds."""

    def below(router):
        for rule in router.rules:
            if isinstance(rule.matcher, PathMatches):
                yield rule.matcher.regex.pattern
            if hasattr(rule.target, "rules"):
                yield from below(rule.target)

    top = dask_scheduler.http_application
    return [pattern for application in (top, *top.applications) for pattern in below(application.default_router)]


def listening_ports(processes):
    return {c.laddr.port for each in processes for c in each.net_connections() if c.status == psutil.CONN_LISTEN}


def dask_ports(client):
    addresses = [client.scheduler.address]
    for address, worker in client.scheduler_info(n_workers=-1)["workers"].items():
        addresses += [address, worker["nanny"]]
    return {urlsplit(address).port for address in addresses}


def test_every_route_needs_the_token(service, client):
    paths = set()
    for pattern in client.run_on_scheduler(patterns_of):
        paths.add(path := re.sub(r"\(.*\)", "x", pattern).replace("/?", "").removesuffix("$").replace("\\", "") or "/")
        assert re.match(pattern, path)
    assert paths > {*OPEN, "/", "/compression", "/compression/jobs/x", "/eventstream", "/status/ws", "/sitemap.json"}
    for path in paths - OPEN | {"/absent", "/health/../status", "//status"}:
        for method, headers in [("GET", {}), ("HEAD", {}), ("POST", {}), ("GET", WEB_SOCKET)]:
            assert fetch(service, path, method, **headers).status == 403, path
    assert [fetch(service, path).status for path in OPEN] == [200, 200]
    assert fetch(service, "/eventstream", Authorization=f"Bearer {service.token}", **WEB_SOCKET).status == 101


def test_the_ways_to_give_the_token(service):
    token, page = service.token, "/compression/jobs?text=a"
    assert stat.S_IMODE(os.stat(Path(service.facts["key_file"]).with_name("token")).st_mode) == 0o600
    assert service.run("dashboard").stdout == service.facts["dashboard"] + "\n"
    login = fetch(service, f"{page}&token={token}", Accept="text/html")
    cookie, *flags = login.getheader("Set-Cookie").split("; ")
    assert login.getheader("Location") == page and {"HttpOnly", "SameSite=Lax"} < set(flags)
    for given, status in [(token, 200), (token[:-1], 403), ("", 403), ("%C3%A9", 403)]:
        assert fetch(service, f"{page}&token={given}").status == status
        assert fetch(service, page, Cookie=cookie.replace(token, given)).status == status
        assert fetch(service, page, Authorization=f"token {given}").status == status
    assert fetch(service, f"/absent?token={token}").status == 404 and token not in service.log.read_text()


def test_the_open_metrics_name_nothing(service, client, tmp_path):
    job = sp.submit("small", "private-dataset")
    client.submit(abs, 1, key="privatetask-1").result()
    with distributed.Semaphore(name="private-semaphore"):
        job.result()
        public, whole = (fetch(service, path).text for path in ("/metrics", f"/metrics?token={service.token}"))
    for text in ("private-dataset", "privatetask", "private-semaphore", str(tmp_path)):
        assert text in whole and text not in public
    assert "127.0.0.1" not in public and "dask_scheduler_workers{" in public
    assert 'shardpress_jobs{status="running"} 0' in public and f'job_id="{job.id}"' in public


def test_workers_have_no_web_server_and_dasks_pages_no_dead_link(service, client):
    service.workers()[0].kill()  # nor has the one that replaces it
    wait_until(lambda: service.metrics()[("dask_scheduler_workers_removed_total",)] and len(client.nthreads()) == 2)
    ports = listening_ports([psutil.Process(service.process.pid), *service.workers()])
    assert ports - dask_ports(client) == {urlsplit(service.facts["dashboard"]).port}
    seen, waiting = set(), ["/info/main/workers.html", "/compression"]
    while waiting:
        seen.add(path := waiting.pop())
        response = fetch(service, path, Authorization=f"Bearer {service.token}")
        assert response.status == 200, path
        if path.startswith(("/info", "/compression")) and "/task/" not in path:
            links = {urljoin(path, link) for link in re.findall(r'<a [^>]*href="([^"]*)"', response.text)}
            waiting += [link for link in links - seen - set(waiting) if link.startswith("/")]
    assert sum(path.startswith(("/info/worker/", "/info/logs/")) for path in seen) >= 4


def test_a_commands_own_cluster_has_no_web_server():
    before = listening_ports([psutil.Process()])
    with launch.started(1, "cpu") as client:
        workers = map(psutil.Process, client.run(os.getpid).values())
        assert listening_ports([psutil.Process(), *workers]) - before == dask_ports(client)


@pytest.mark.parametrize("saved", ["{}\n", "\ufeff{}\r\n"])
def test_a_token_of_ones_own(tmp_path, saved):
    state, path = StateFolder(str(tmp_path)), tmp_path / "token"
    assert len(state.token()) == 48 and state.token() == path.read_text()
    path.write_bytes(saved.format("0123456789abcdef").encode())
    assert state.token() == "0123456789abcdef"
    path.write_bytes(saved.format("").encode())
    with pytest.raises(sp.ClusterError, match="16 or more"):
        state.token()
    path.chmod(0o644)
    with pytest.raises(sp.ClusterError, match="is open to other accounts"):
        state.token()


def test_the_link_to_a_job(service):
    job_id = service.run("compress", "small", "-o", "ds", "--detach").stdout.strip()
    link = urlsplit(json.loads(service.run("dashboard", job_id, "--json").stdout)["dashboard"])
    assert f"Job {job_id}" in fetch(service, f"{link.path}?{link.query}").text
