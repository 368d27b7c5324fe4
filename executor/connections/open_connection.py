"""A connection made ready for use. Only the server's side of a call ever holds one."""

import contextlib
from collections.abc import Iterator
from typing import Any

from executor.connections.credentials import secrets_of, telling_parts
from executor.connections.pool import ConnectionPool
from executor.core.config import config
from executor.core.errors import Delivery, Failure
from executor.schemas.masking import Scrubber


class OpenConnection:
    def __init__(self, name: str, kind: str, fields: dict[str, Any]) -> None:
        self.name, self.kind, self.fields = name, kind, fields
        self.pool = ConnectionPool(config.sql_pool_size if kind == "sql" else config.threads)
        parts = {part for secret in secrets_of(fields).values() for part in telling_parts(secret)}
        # Anything shorter is a version number or a flag, and would blot out ordinary data.
        self.scrubber = Scrubber(part for part in parts if len(part) >= 4)

    def scrubbed(self, result: Any) -> Any:
        return self.scrubber.value(result) if self.scrubber.forms else result

    @contextlib.contextmanager
    def scrubbing_failures(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            failure.message = self.scrubber.text(failure.message)
            failure.details = self.scrubber.value(failure.details)
            failure.traceback = failure.traceback and self.scrubber.text(failure.traceback)
            raise

    def unreachable(self, cause: str) -> Failure:
        """Callers learn only that it is down; the cause may name hosts and users, and goes to the record."""
        message = f"The system behind this tool ({self.name}) cannot be reached. Try again shortly."
        return Failure(
            "unavailable",
            message,
            fault="upstream",
            started=True,
            delivery=Delivery.NEVER_SENT,
            traceback=cause,
        )

    def misconfigured(self, cause: str) -> Failure:
        message = f"The connection {self.name} cannot be used: {cause}"
        return Failure("upstream_error", message, fault="tool", started=True)
