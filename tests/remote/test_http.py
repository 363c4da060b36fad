"""Sources and datasets on a web server, on loopback."""

import gzip
import io
import re
import socket
import threading
import traceback
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import distributed
import pytest
from yarl import URL

import shardpress as sp
from shardpress.storage.remote.redirects import is_same_server
from tests.support import files, samples
from tests.support.steps import SMALL, Steps


class Handler(SimpleHTTPRequestHandler):
    """Python's own, which ignores ranges, with the habits that a test adds."""

    def send_head(self):
        habits, wanted = self.server.habits, re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.server.requests.append((self.path, self.headers))
        if status := habits.get("statuses") and habits["statuses"].pop():
            return self.send_error(status)
        if location := habits.get("redirects", {}).get(self.path):
            self.send_response(302)
            self.send_header("Location", location)
            self.send_header("Content-Length", 0)
            return self.end_headers()
        path = Path(self.translate_path(self.path))
        if not (habits.get("ranges") and path.is_file()):
            return super().send_head()
        content, (first, last) = path.read_bytes(), map(int, wanted.groups())
        if habits.get("mirrors") and last > first:
            content = content[::-1]
        part = content[first : last + 1][: habits.get("most")]
        self.send_response(206 if part else 416)
        self.send_header("Content-Range", f"bytes {f'{first}-{first + len(part) - 1}' if part else '*'}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.send_header("ETag", f'"{hash(content)}"')
        self.end_headers()
        is_cut = len(part) > 1 and habits.pop("cuts", False)
        return io.BytesIO(part[: len(part) // 2] if is_cut else part)

    def send_header(self, name, value):
        if name not in self.server.habits.get("omits", ()):
            super().send_header(name, value)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.habits, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.mark.parametrize("ranges", [True, False])
def test_sources_and_datasets(server, data, ranges, tmp_path):
    server.habits["ranges"] = ranges
    urls = [f"{server.url}/data/{name}" for name in ("big", "sub/a%20b%2520%5B1%5D%3F.txt", "sub/empty")]
    files.write(tmp_path, {"list": "\n".join(urls[1:]).encode()})
    report = sp.compress(urls[0], "ds", files_from="list", **SMALL).report
    assert ["ignores ranges" in warning for warning in report.warnings] == [True] * (not ranges)
    expected = {name.rpartition("/")[2]: content for name, content in data.items() if "tmp" not in name}
    assert files.read_all("ds") == files.read_all(f"{server.url}/ds") == expected
    assert sp.verify(f"{server.url}/ds/?token=1", against=urls).compared == 3
    assert sp.compress(urls, "ds", **SMALL).report.was_done


def test_a_server_that_ignores_ranges_sends_a_file_once(server, tmp_path):
    files.write(tmp_path, {"long": samples.mixed(1 << 20) * 20})
    sp.compress(f"{server.url}/long", "ds", device="cpu")
    assert len(server.requests) == 3  # a look before, the five batches, and a look after
    assert sp.verify("ds", against="long").ok


def test_failures_and_cut_answers_are_retried(server, quick_retries):
    server.habits |= {"ranges": True, "cuts": True, "statuses": [503, 0, 429, 500]}
    assert sp.compress(f"{server.url}/data/big", "ds").report.warnings
    assert sp.verify("ds", against="data/big").ok and "cuts" not in server.habits


def test_a_file_that_changes_is_noticed(server, tmp_path):
    server.habits["ranges"] = True
    job = Steps(f"{server.url}/data/big")
    files.flip(tmp_path / "data/big", 8999)
    with pytest.raises(sp.StorageError, match="changed while"):
        job.run()


def test_a_file_without_a_version_is_never_taken_for_the_same(server):
    server.habits["omits"] = ["Last-Modified"]
    Steps(f"{server.url}/data/big", is_killed=True).run()
    assert sp.compress(f"{server.url}/data/big", "ds", **SMALL).report.kept_shards == 0


def test_mistakes_are_named(server):
    with pytest.raises(sp.StorageError, match="no file has that name"):
        sp.compress(f"{server.url}/absent", "ds")
    with pytest.raises(sp.StorageError, match="HTTP is read-only"):
        sp.compress("data", f"{server.url}/ds")
    server.habits["omits"] = ["Content-Length"]
    with pytest.raises(sp.StorageError, match="gives no size; pipe it"):
        sp.compress(f"{server.url}/data/big", "ds")


def test_tokens_are_sent_but_never_shown(server, tmp_path):
    url = server.url.replace("//", "//user:hidden1@") + "/data/big?signature=hidden2%2F"
    options = {"storage_options": {"https": {"headers": {"X-Token": "hidden3"}}, "s3": {"key": "not for the web"}}}
    assert sp.compress(url, "ds", **options).names == ["big"]
    path, headers = server.requests[-1]
    assert path.endswith("?signature=hidden2%2F") and headers["X-Token"] == "hidden3" and headers["Authorization"]
    assert not any(b"hidden" in content for content in files.contents_of(tmp_path / "ds").values())
    server.habits["statuses"] = [403]
    with pytest.raises(sp.StorageError, match=f"'{server.url}/data/big': HTTP 403") as failure:
        sp.compress(url, "other", **options)
    assert "hidden" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("is_for_session", [False, True])
def test_a_redirect_is_followed_as_signed_and_credentials_stay_at_their_origin(server, data, tmp_path, is_for_session):
    signed = "/data/big?name=a%3B+b*%3D%27%27&key=K%2F1&signature=c%7Ed"
    credentials = {"headers": {"X-Token": "hidden"}, "cookies": {"session": "hidden"}}
    options = {"https": {"client_kwargs": credentials} if is_for_session else credentials}
    with serving(tmp_path) as store:
        server.habits["redirects"] = {"/big": "/near?k=%2F", "/near?k=%2F": f"{server.url}/far"}
        server.habits["redirects"]["/far"] = store.url + signed
        dataset = sp.compress(server.url.replace("//", "//user:hidden@") + "/big", "ds", storage_options=options)
    assert dataset.read("big") == data["data/big"] and {path for path, _ in store.requests} == {signed}
    private = {"X-Token", "Cookie", "Authorization"}
    assert all(private <= set(headers) for _, headers in server.requests)
    assert all("Range" in headers and not private & set(headers) for _, headers in store.requests)


@pytest.mark.parametrize(
    ("source", "target", "is_same"),
    [
        ("http://a.test/", "https://A.test/b", True),
        ("https://a.test/", "http://a.test/", False),
        ("https://a.test/", "https://b.a.test/", False),
        ("http://a.test:81/", "https://a.test/", False),
    ],
)
def test_which_redirects_stay_on_a_server(source, target, is_same):
    assert is_same_server(URL(source), URL(target, encoded=True)) == is_same


@pytest.mark.parametrize(("location", "problem"), [("/a?hidden", "too many times"), ("file:///?hidden", "not HTTP")])
def test_a_redirect_that_leads_nowhere_is_named(server, location, problem):
    server.habits["redirects"] = {"/a": location, "/a?hidden": location}
    with pytest.raises(sp.StorageError, match=problem) as failure:
        sp.compress(f"{server.url}/a", "ds")
    assert "hidden" not in str(failure.value)


def test_a_query_tells_files_apart(server):
    Steps(f"{server.url}/data/big?id=1", is_killed=True).run()
    assert sp.compress(f"{server.url}/data/big?id=2", "ds", **SMALL).report.kept_shards == 0


def test_short_ranges_are_completed_but_a_mirror_of_another_version_is_refused(server):
    server.habits |= {"ranges": True, "most": 1000}
    sp.compress(f"{server.url}/data/big", "ds")
    assert sp.verify("ds", against="data/big").ok
    server.habits["mirrors"] = True
    with pytest.raises(sp.StorageError, match="changed while"):
        sp.compress(f"{server.url}/data/big", "other")


def test_a_silent_server_does_not_keep_a_job_from_being_cancelled():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job = sp.submit(f"http://127.0.0.1:{silent.getsockname()[1]}/file", "ds")
        with silent.accept()[0]:
            assert job.cancel() and not job._handle.record.retries


def test_a_refusal_reaches_the_client_of_a_cluster(server):
    server.habits["statuses"] = [403]
    options = {"processes": False, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options), pytest.raises(sp.StorageError, match="HTTP 403"):
        sp.compress(f"{server.url}/data/big", "ds")


@pytest.mark.parametrize("ranges", [True, False])
def test_single_files(server, data, ranges):
    server.habits["ranges"] = ranges
    sp.compress(f"{server.url}/data/big", "big.gz", format="auto")
    assert gzip.decompress(Path("big.gz").read_bytes()) == data["data/big"]
    sp.decompress(f"{server.url}/big.gz?token=hidden", ".")
    assert Path("big").read_bytes() == data["data/big"]


def test_a_dataset_with_a_files_suffix_is_not_its_index_page(server):
    sp.compress("data", "web.zst", format="dataset")
    assert [sp.verify(f"{server.url}/web.zst{slash}").format for slash in ("", "/")] == ["dataset"] * 2
    with pytest.raises(sp.StorageError, match="HTTP is read-only"):
        sp.compress("data/big", f"{server.url}/up.gz", format="file")
