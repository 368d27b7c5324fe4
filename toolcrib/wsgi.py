"""The WSGI application. It refuses requests in an overload, answers calls on the fast path, and passes the rest
to Django.
"""

import os
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.http import StreamingHttpResponse

from executor.core.config import config

os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
_django = get_wsgi_application()

from administration.single_sign_on import access_tokens  # noqa: E402 (these need Django set up)
from executor.audit import overloads  # noqa: E402
from executor.limits import concurrency  # noqa: E402
from gateway import health, http, proxies  # noqa: E402
from gateway.fast_path import try_fast_path  # noqa: E402
from gateway.request_body import RequestBody, StartResponse  # noqa: E402

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class _Stream:
    """A streaming response, which counts as a request in progress until it is closed."""

    def __init__(self, response: StreamingHttpResponse) -> None:
        self.response = response
        concurrency.requests_in_progress.append(None)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.response)

    def close(self) -> None:
        concurrency.requests_in_progress.pop()
        self.response.close()


def application(environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
    request_body = RequestBody(environ, start_response)
    if proxies.IN_USE:
        proxies.apply_forwarded_headers(environ)
    if environ["PATH_INFO"] in health.ROUTES:  # These are answered even in an overload.
        return _answer(environ, request_body)
    if len(concurrency.requests_in_progress) >= config.threads:
        key = http.bearer_key(environ.get("HTTP_AUTHORIZATION", "")) or ""
        overloads.count_request(key, access_tokens.known_caller(key))
        refusal = http.failure_response(
            concurrency.overloaded("This server has too many requests in progress.")
        )
        request_body.start_response("503 Service Unavailable", list(refusal.items()))
        return [refusal.content]
    concurrency.requests_in_progress.append(None)
    try:
        return _answer(environ, request_body)
    finally:
        concurrency.requests_in_progress.pop()


def _answer(environ: dict[str, Any], request_body: RequestBody) -> Iterable[bytes]:
    if "HTTP_TRANSFER_ENCODING" in environ:
        environ["CONTENT_LENGTH"] = str(request_body.buffer_chunked_body())
    if ";" in environ.get("CONTENT_TYPE", "") and not environ["CONTENT_TYPE"].startswith("multipart/"):
        # Everything is read as UTF-8, and Django would crash on some other charsets before any view ran.
        environ["CONTENT_TYPE"] = environ["CONTENT_TYPE"].partition(";")[0]
    response: Any = try_fast_path(environ)
    if type(response) is http.JsonReply:
        if response.status == 413:
            request_body.drain()
        request_body.start_response(_STATUS_LINES[response.status], list(response.headers.items()))
        return [response.content]
    if used_fast_path := response is not None:
        request_body.start_response(
            f"{response.status_code} {response.reason_phrase}", list(response.items())
        )
    else:
        response = _django(environ, request_body.start_response)
    if response.status_code == 413:
        request_body.drain()
    if response.streaming:
        return _Stream(response)
    if not used_fast_path:
        response.close()
    return [response.content]  # granian sends a list in one step, with its length.
