"""Tries a connection out."""

import time
from typing import Any

from executor.connections import http, sql
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable

_SECONDS = 10


def probe(link: OpenConnection, seconds: float = _SECONDS) -> dict[str, Any]:
    began = time.monotonic()
    try:
        with link.scrubbing_failures():
            ok, message = (_try_sql if link.kind == "sql" else _try_http)(link, Deadline(seconds))
    except Failure as failure:
        ok, message = (
            False,
            failure.traceback if failure.code == "unavailable" and failure.traceback else failure.message,
        )
    except TimeoutError:
        ok, message = False, f"No answer within {seconds:g} s."
    return {
        "ok": ok,
        "message": printable(message, 1000),
        "duration_ms": round((time.monotonic() - began) * 1000, 2),
    }


def _try_sql(link: OpenConnection, deadline: Deadline) -> tuple[bool, str]:
    driver = sql.engine_of(link).driver
    return True, driver.describe_probe(sql.query(link, driver.PROBE_QUERY, {}, {"rows": "one"}, deadline))


def _try_http(link: OpenConnection, deadline: Deadline) -> tuple[bool, str]:
    """Many APIs have nothing at their base address, so any answer but a refusal or a fault will do."""
    status = http.fetch(link, http.Request("GET", "/"), deadline).status
    if status in (401, 403):
        return False, f"It answered HTTP {status}: the credentials may be wrong."
    return status < 500 or status == 501, f"It answered HTTP {status}."
