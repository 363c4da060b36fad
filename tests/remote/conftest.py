import logging
import os
import secrets
import threading

import pytest

from tests.support import files, samples

KEY, SECRET = "dummy-key-id", "dummy-secret-value"
DATA = {
    "data/big": samples.mixed(9000, 1),
    "data/sub/a b%20[1]?.txt": b"odd",
    "data/sub/empty": b"",
    "data/x.tmp": b"x",
}


@pytest.fixture
def usual_umask():
    """It is also that of the servers, which run in this process."""
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, usual_umask):
    monkeypatch.chdir(files.write(tmp_path, DATA))
    return DATA


class S3Server:
    """moto's, behind a filter that logs each request and may change it, or answer with a status and a code."""

    def __init__(self):
        moto = pytest.importorskip("moto.server")
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = moto.DomainDispatcherApplication(moto.create_backend_app)
        self._one_at_a_time = threading.Lock()  # moto checks a condition and writes in two steps
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{self.server.port}"}
        self.reset()
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def reset(self):
        self.requests, self.interfere = [], lambda request, proceed: None

    def _answer(self, request, start_response):
        from werkzeug.wrappers import Response

        has_proceeded = False

        def proceed():
            nonlocal has_proceeded
            has_proceeded = True
            with self._one_at_a_time:
                return Response.from_app(self._moto, request, buffered=True)

        self.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"], request.get("HTTP_RANGE")))
        status = self.interfere(request, proceed)
        if status:
            status, code = status if isinstance(status, tuple) else (status, status)
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0) * (not has_proceeded))
            body = f"<Error><Code>{code}</Code><Message>refused for {KEY}</Message></Error>"
            return Response(body, status)(request, start_response)
        response = proceed()
        start_response(response.status, list(response.headers))
        return response.response


@pytest.fixture(scope="session")
def s3_server():
    server = S3Server()
    yield server
    server.server.shutdown()


@pytest.fixture
def s3(s3_server):
    """`url` is a new bucket's, and `files` is an independent client."""
    s3fs = pytest.importorskip("s3fs")
    s3_server.reset()
    s3_server.files = s3fs.S3FileSystem(**s3_server.options, use_listings_cache=False)
    s3_server.url = f"s3://bucket-{secrets.token_hex(4)}"
    s3_server.files.mkdir(s3_server.url)
    return s3_server
