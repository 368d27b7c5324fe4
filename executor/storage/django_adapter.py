"""Everything that Toolcrib needs from the undocumented parts of Django's database connections.

tests/executor/storage/test_django_adapter.py fails if a release of Django moves one of them.
"""

from typing import Any

from django.db import connection, connections


class UnpooledConnection:
    """A connection to the default database that is outside the pool, and that any thread may use.

    Django opens it, so it has the same settings, time zone and type conversions as the ORM's connections.
    """

    def __init__(self) -> None:
        default = connections["default"]
        options = {name: value for name, value in default.settings_dict["OPTIONS"].items() if name != "pool"}
        self._wrapper = type(default)({**default.settings_dict, "OPTIONS": options}, "unpooled")
        self._wrapper.inc_thread_sharing()
        self._wrapper.ensure_connection()
        self.driver: Any = self._wrapper.connection  # The connection object of sqlite3 or psycopg.
        # A context manager that turns the driver's exceptions into those of `django.db`.
        self.translating_errors = self._wrapper.wrap_database_errors

    def close(self) -> None:
        self._wrapper.close()


def is_in_transaction() -> bool:
    """Return whether this thread is inside `transaction.atomic`."""
    return connection.in_atomic_block


def replace_broken_pooled_connections() -> None:
    """Test the idle connections of the PostgreSQL pool, and replace those that do not work."""
    connection.pool.check()  # type: ignore[attr-defined]


def close_pool() -> None:
    if connection.vendor == "postgresql":
        connection.close_pool()  # type: ignore[attr-defined]
