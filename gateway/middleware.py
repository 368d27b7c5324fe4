import re
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

from gateway.rest.invoke import invoke_tool

_INVOKE = re.compile(r"/api/v1/tools/([^/]+)/invoke")

View = Callable[[HttpRequest], HttpResponseBase]


def calls_first(get_response: View) -> View:
    """Answers tool calls ahead of the middleware and routing that only pages and management need."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        request.get_host()  # Refuses a foreign Host, which is how a web page would reach a loopback server.
        route = _INVOKE.fullmatch(request.path_info)
        return invoke_tool(request, route[1]) if route else get_response(request)

    return middleware
