"""What a SQL engine declares, and what its driver module provides."""

import functools
import importlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from executor.connections.engines.writes import Change, Write
from executor.connections.open_connection import OpenConnection
from executor.connections.placeholders import STANDARD, Dialect
from executor.core.deadline import Deadline

OWN_DATABASE = "it points at Toolcrib's own database."


class QueryMistake(NamedTuple):
    message: str
    line: int


class Driver(Protocol):
    """A module that talks to one kind of database."""

    PROBE_QUERY: str  # A test of the connection runs this. It returns one row.

    def fetch(
        self,
        connection: OpenConnection,
        query: str,
        values: dict[str, Any],
        max_rows: int,
        deadline: Deadline,
    ) -> list[dict[str, Any]]:
        """Runs a query with :name parameters. The database itself must refuse anything but reading."""

    def find_mistake(self, connection: OpenConnection, query: str, deadline: Deadline) -> QueryMistake | None:
        """Returns why the query would be refused whatever its arguments are. It does not run the query."""

    def describe_probe(self, row: dict[str, Any]) -> str:
        """Returns what a successful test reports, given the row of PROBE_QUERY."""

    def url_problem(self, connection: OpenConnection) -> str | None:
        """Returns why a connection with this URL may not be saved, if there is a reason."""


class Writer(Protocol):
    """A module that runs statements that write. Both functions raise Unsupported for one that may not run."""

    def change(
        self, connection: OpenConnection, write: Write, deadline: Deadline
    ) -> AbstractContextManager[Change]:
        """Runs the statement in a transaction, and rolls that back unless the block commits it."""

    def find_mistake(self, connection: OpenConnection, text: str, deadline: Deadline) -> QueryMistake | None:
        """Returns why the statement would be refused whatever its arguments are. It does not run it."""


@dataclass(frozen=True)
class Engine:
    url_pattern: str
    url_example: str
    telemetry_name: str  # OpenTelemetry's db.system.name.
    driver_module: str
    writer_module: str
    # Given a query, this says how to tell its code from its strings and comments.
    dialect_of: Callable[[str], Dialect] = lambda query: STANDARD

    def accepts(self, url: str) -> bool:
        return re.match(self.url_pattern, url) is not None

    @functools.cached_property
    def driver(self) -> Driver:
        """The driver is imported on first use, so that an unused engine costs nothing."""
        return cast(Driver, importlib.import_module(self.driver_module))

    @functools.cached_property
    def writer(self) -> Writer:
        return cast(Writer, importlib.import_module(self.writer_module))
