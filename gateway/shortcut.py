"""Answers tool calls ahead of Django's handler.

Its signals, middleware and routing serve pages and management, and would add a quarter to a call's cost.
The routes for calls are also in `gateway.urls`, with the same views.
"""

import functools
import re
from typing import Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponseBase
from django.http.request import split_domain_port, validate_host

from gateway import health, http
from gateway.mcp.view import mcp
from gateway.rest.invoke import invoke_tool

_INVOKE = re.compile(r"/api/v1/tools/([\w-]+)/invoke", re.ASCII)


@functools.lru_cache(maxsize=64)
def _is_our_host(host: str) -> bool:
    return validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)


def answer_call(environ: dict[str, Any]) -> HttpResponseBase | None:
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
        return mcp(WSGIRequest(environ))
    route = _INVOKE.fullmatch(path)
    return invoke_tool(WSGIRequest(environ), route[1]) if route else None
