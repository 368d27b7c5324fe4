"""A connection to a SQL database. It can only read, unless it is marked writable."""

import dataclasses

from executor.connections import sql
from executor.connections.engines import ENGINES, engine_for
from executor.connections.kinds.base import (
    URL,
    ConnectionField,
    ConnectionKind,
    FieldValues,
    ProbeResult,
)
from executor.connections.open_connection import ConnectionAddress, OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake


class SqlConnectionKind(ConnectionKind):
    name = "sql"
    title = "SQL"
    form_template = "connection_kinds/sql.html"
    fields = {
        "url": URL,
        "writable": ConnectionField(
            {"type": "boolean", "default": False}, secret=False, kept_when_empty=False
        ),
    }

    @property
    def pool_size(self) -> int:
        return config.sql_pool_size

    def address(self, values: FieldValues) -> ConnectionAddress:
        return dataclasses.replace(super().address(values), writable=values.get("writable", False))

    def admin_only_change(self, stored: FieldValues, values: FieldValues) -> str | None:
        """A team could otherwise write with a password that it does not know, or to any file of the server."""
        if not values.get("writable"):
            return None
        if not stored.get("writable"):
            return "mark a connection writable"
        return "give a writable connection another address" if self.new_recipient(stored, values) else None

    def mistakes(self, name: str, values: FieldValues) -> list[Detail]:
        url = values["url"]
        engine = engine_for(url)
        if engine is None or "\0" in url or url.endswith(":memory:"):
            examples = " or ".join(known.url_example for known in ENGINES.values())
            return [mistake("url", f"Must be {examples}.")]
        problem = engine.driver.url_problem(self.open(name, values))
        return [mistake("url", problem)] if problem else []

    def probe(self, connection: OpenConnection, deadline: Deadline) -> ProbeResult:
        driver = sql.engine_of(connection).driver
        row = sql.query(connection, driver.PROBE_QUERY, {}, {"rows": "one"}, deadline)
        return ProbeResult(True, driver.describe_probe(row))
