"""The routes that a service's scheduler starts with. They refuse everything until the gate is in place."""

from typing import Any

from tornado.web import RequestHandler

REFUSAL = "This page needs the service's token. Run `shardpress dashboard` as its account, and open the link.\n"


class Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(REFUSAL)


routes: list[Any] = [(".*", Refusal, {})]
