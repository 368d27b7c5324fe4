"""Answers tool calls and health checks without going through Django's handler.

Django's signals, middleware and routing would add a quarter to the cost of a call, which needs none of them.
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

_INVOKE_PATH = re.compile(r"/api/v1/tools/([\w-]+)/invoke", re.ASCII)
_TOOLSET_PATH = re.compile(r"/mcp/([\w.-]+)/?", re.ASCII)


class _MinimalRequest(HttpRequest):
    """Has only the attributes that the views for calls read: META, method and body."""

    def __init__(self, environ: dict[str, Any]) -> None:
        self.META = environ
        self.method = environ["REQUEST_METHOD"]

    @property
    def body(self) -> bytes:
        length = int(self.META["CONTENT_LENGTH"])
        if length > config.max_request_bytes:
            raise RequestDataTooBig
        body: bytes = self.META["wsgi.input"].read(length) if length else b""
        return body


@functools.lru_cache(maxsize=64)
def _is_allowed_host(host: str) -> bool:
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)


def try_fast_path(environ: dict[str, Any]) -> http.Response | None:
    """Returns the response, or None if Django should handle the request."""
    path = environ["PATH_INFO"]
    if health_view := health.ROUTES.get(path):
        method = environ["REQUEST_METHOD"]
        if method not in ("GET", "HEAD"):
            return http.wrong_method(method, ["GET"])
        return health_view(WSGIRequest(environ))
    if not _is_allowed_host(environ.get("HTTP_HOST", "")):
        return None
    if path == "/mcp":
        return answer_mcp(_MinimalRequest(environ))
    if match := _INVOKE_PATH.fullmatch(path):
        return invoke_tool(_MinimalRequest(environ), match[1])
    match = _TOOLSET_PATH.fullmatch(path)
    return answer_mcp(_MinimalRequest(environ), match[1]) if match else None
