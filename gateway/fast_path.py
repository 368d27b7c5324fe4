"""Answers tool calls ahead of Django's handler.

Its signals, middleware and routing serve pages and management, and would add a quarter to a call's cost.
The routes for calls are also in `gateway.urls`, with the same views.
"""

import functools
import re
from typing import Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host

from executor.core.config import config
from gateway import health, http
from gateway.mcp.view import answer_mcp
from gateway.rest.invoke import invoke_tool

_INVOKE = re.compile(r"/api/v1/tools/([\w-]+)/invoke", re.ASCII)


class _Request(HttpRequest):
    """Only what those views read."""

    def __init__(self, environ: dict[str, Any]) -> None:
        self.META, self.method = environ, environ["REQUEST_METHOD"]

    @property
    def body(self) -> bytes:
        length = int(self.META["CONTENT_LENGTH"])
        if length > config.max_request_bytes:
            raise RequestDataTooBig
        body: bytes = self.META["wsgi.input"].read(length) if length else b""
        return body


@functools.lru_cache(maxsize=64)
def _is_our_host(host: str) -> bool:
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)


def try_fast_path(environ: dict[str, Any]) -> http.Response | None:
    """None leaves the request to Django."""
    path = environ["PATH_INFO"]
    if probe := health.ROUTES.get(path):
        method = environ["REQUEST_METHOD"]
        return (
            probe(WSGIRequest(environ)) if method in ("GET", "HEAD") else http.wrong_method(method, ["GET"])
        )
    if not _is_our_host(environ.get("HTTP_HOST", "")):
        return None
    if path == "/mcp":
        return answer_mcp(_Request(environ))
    route = _INVOKE.fullmatch(path)
    return invoke_tool(_Request(environ), route[1]) if route else None
