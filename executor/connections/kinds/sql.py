"""A connection to a SQL database, for reading only."""

from executor.connections import sql
from executor.connections.engines import ENGINES, engine_for
from executor.connections.kinds.base import (
    URL,
    ConnectionKind,
    FieldValues,
    ProbeResult,
)
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake


class SqlConnectionKind(ConnectionKind):
    name = "sql"
    title = "SQL"
    form_template = "connection_kinds/sql.html"
    fields = {"url": URL}

    @property
    def pool_size(self) -> int:
        return config.sql_pool_size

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
