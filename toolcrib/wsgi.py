"""The application that each server process runs."""

import os
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.http import StreamingHttpResponse

from executor.core.config import config

os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
_django = get_wsgi_application()

from executor.limits import concurrency  # noqa: E402 (these need Django set up)
from gateway import health, http, proxies  # noqa: E402
from gateway.fast_path import answer_call  # noqa: E402
from gateway.request_body import Incoming, StartResponse  # noqa: E402

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class _Stream:
    """Counts as a request in progress until it is closed."""

    def __init__(self, response: StreamingHttpResponse) -> None:
        self.response = response
        concurrency.requests_in_progress.append(None)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.response)

    def close(self) -> None:
        concurrency.requests_in_progress.pop()
        self.response.close()


def application(environ: dict[str, Any], start_response: StartResponse) -> Iterable[bytes]:
    incoming = Incoming(environ, start_response)
    if proxies.IN_USE:
        proxies.restore(environ)
    if environ["PATH_INFO"] in health.ROUTES:
        return _answer(environ, incoming)
    if len(concurrency.requests_in_progress) >= config.threads:
        refusal = http.failure_response(
            concurrency.overloaded("This server has too many requests in progress.")
        )
        incoming.start_response("503 Service Unavailable", list(refusal.items()))
        return [refusal.content]
    concurrency.requests_in_progress.append(None)
    try:
        return _answer(environ, incoming)
    finally:
        concurrency.requests_in_progress.pop()


def _answer(environ: dict[str, Any], incoming: Incoming) -> Iterable[bytes]:
    if "HTTP_TRANSFER_ENCODING" in environ:
        environ["CONTENT_LENGTH"] = str(incoming.gather_chunks())
    if ";" in environ.get("CONTENT_TYPE", "") and not environ["CONTENT_TYPE"].startswith("multipart/"):
        # Everything is read as UTF-8, and Django would crash on some other charsets before any view ran.
        environ["CONTENT_TYPE"] = environ["CONTENT_TYPE"].partition(";")[0]
    response: Any = answer_call(environ)
    if type(response) is http.Plain:
        if response.status == 413:
            incoming.drain()
        incoming.start_response(_STATUS_LINES[response.status], list(response.headers.items()))
        return [response.content]
    if shortcut := response is not None:
        incoming.start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
    else:
        response = _django(environ, incoming.start_response)
    if response.status_code == 413:
        incoming.drain()
    if response.streaming:
        return _Stream(response)
    if not shortcut:
        response.close()
    return [response.content]  # granian sends a list in one step, with its length.
