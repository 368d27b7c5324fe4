"""Tests a connection, and reports the outcome to the person who manages it."""

import time
from typing import Any

from executor.connections.kinds import CONNECTION_KINDS
from executor.connections.kinds.base import ProbeResult
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable


def probe(connection: OpenConnection) -> dict[str, Any]:
    kind = CONNECTION_KINDS[connection.kind]
    began = time.monotonic()
    try:
        with connection.scrubbing_failures():
            result = kind.probe(connection, Deadline(kind.probe_seconds))
    except Failure as failure:
        # A tool's caller is not told why a system is unreachable, but its manager needs to know.
        cause = failure.traceback if failure.code == "unavailable" else None
        result = ProbeResult(False, cause or failure.message)
    except TimeoutError:
        result = ProbeResult(False, f"No answer within {kind.probe_seconds} s.")
    return {
        "ok": result.ok,
        "message": printable(result.message, 1000),
        "duration_ms": round((time.monotonic() - began) * 1000, 2),
    }
