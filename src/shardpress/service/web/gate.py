"""The token check. It stands before all of the scheduler's routes, so none can be added without it."""

import hashlib
import hmac
from typing import Any
from urllib.parse import unquote

from distributed import Scheduler
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler

from shardpress.cluster import dask_internals
from shardpress.service.monitor.metrics import public_metrics
from shardpress.service.web.closed import Refusal

# These only show things. Dask's proxy and its API for retiring workers are left out.
DASK_ROUTES = ["scheduler.prometheus", "scheduler.info", "scheduler.json", "health", "statics"]
HEALTH, METRICS = "/health", "/metrics"
COOKIE_DAYS = 30


def guard(scheduler: Scheduler, token: str) -> None:
    """Serve Dask's pages, to those who have the token."""
    modules = [f"distributed.http.{name}" for name in DASK_ROUTES]
    dask_internals.route_through(scheduler, lambda application: _Gate(application, scheduler, token), modules)


class _Gate(Router):
    def __init__(self, application: Application, scheduler: Scheduler, token: str) -> None:
        self._application, self._scheduler, self._token = application, scheduler, token
        self._own = Application(log_function=lambda handler: None)  # strangers must not fill the log
        # Browsers share cookies between the ports of a host, so each service needs a name of its own.
        self._cookie = f"shardpress-{hashlib.sha256(token.encode()).hexdigest()[:8]}"

    def find_handler(self, request: HTTPServerRequest, **details: Any) -> HTTPMessageDelegate | None:
        if any(map(self._is_token, in_url := _take_tokens(request))):
            if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
                return self._own.get_handler_delegate(request, _Login, {"name": self._cookie, "token": self._token})
        elif not (self._has_token(request) or request.path == HEALTH):
            if request.path == METRICS and not (in_url or "Authorization" in request.headers):  # a wrong one must show
                return self._own.get_handler_delegate(request, _PublicMetrics, {"dask_server": self._scheduler})
            return self._own.get_handler_delegate(request, Refusal)
        return self._application.find_handler(request, **details)

    def _has_token(self, request: HTTPServerRequest) -> bool:
        scheme, _, value = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() in ("bearer", "token") and self._is_token(value.strip()):
            return True
        return self._cookie in request.cookies and self._is_token(request.cookies[self._cookie].value)

    def _is_token(self, text: str) -> bool:
        return text.isascii() and hmac.compare_digest(text, self._token)


def _take_tokens(request: HTTPServerRequest) -> list[str]:
    """Remove the tokens from the URL, which handlers log and pass on, and return them."""
    parts = request.query.split("&")
    request.query = "&".join(part for part in parts if not part.startswith("token="))
    request.uri = f"{request.path}?{request.query}" if request.query else request.path
    for arguments in (request.arguments, request.query_arguments):
        arguments.pop("token", None)
    return [unquote(part.removeprefix("token=")) for part in parts if part.startswith("token=")]


class _Login(RequestHandler):
    """The handler that moves the token from a browser's address bar into a cookie."""

    def initialize(self, name: str, token: str) -> None:
        is_secure = self.request.protocol == "https"
        self.set_cookie(name, token, expires_days=COOKIE_DAYS, httponly=True, samesite="Lax", secure=is_secure)

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.redirect("/" + (self.request.uri or "").lstrip("/\\"))  # two slashes would name another host


class _PublicMetrics(dask_internals.metrics_handler()):  # type: ignore[misc]
    def get(self) -> None:
        self.set_header("Content-Type", "text/plain; version=0.0.4")
        self.write(public_metrics())
