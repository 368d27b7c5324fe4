"""A connection to an HTTP service."""

import dataclasses

from executor.connections import http, http_replies
from executor.connections.kinds.base import (
    NETWORK_FIELDS,
    OAUTH2,
    URL,
    ConnectionField,
    ConnectionKind,
    FieldValues,
    ProbeResult,
)
from executor.connections.open_connection import ConnectionCredential, OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake, printable

_SECRETS = {"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 50, "default": {}}


class HttpConnectionKind(ConnectionKind):
    name = "http"
    title = "HTTP"
    form_template = "connection_kinds/http.html"
    fields = {
        "url": URL,
        "secret_headers": ConnectionField(_SECRETS, separator=":"),
        "secret_query": ConnectionField(_SECRETS),
        "oauth2": OAUTH2,
        **NETWORK_FIELDS,
    }

    def mistakes(self, name: str, values: FieldValues) -> list[Detail]:
        problems = {
            f"secret_headers.{printable(header, 100)}": http.header_problem(header, value)
            for header, value in values["secret_headers"].items()
        }
        header_mistakes = [mistake(place, problem) for place, problem in problems.items() if problem]
        return header_mistakes + super().mistakes(name, values)

    def credential(self, values: FieldValues) -> ConnectionCredential:
        return dataclasses.replace(
            super().credential(values),
            headers=values.get("secret_headers", {}),
            query=values.get("secret_query", {}),
        )

    def probe(self, connection: OpenConnection, deadline: Deadline) -> ProbeResult:
        return probe_over_http(connection, deadline)


def probe_over_http(connection: OpenConnection, deadline: Deadline) -> ProbeResult:
    """Many APIs have nothing at their base address, so any answer but a refusal or a fault will do."""
    response = http.fetch(connection, http.Request("GET", "/"), deadline)
    status = response.status
    if status == 403 and (seconds := http_replies.retry_after(response)) is not None:
        return ProbeResult(False, f"It answered HTTP 403, and asks to be tried again in {seconds} s.")
    if status in (401, 403):
        return ProbeResult(False, f"It answered HTTP {status}: the credentials may be wrong.")
    return ProbeResult(status < 500 or status == 501, f"It answered HTTP {status}.")
