"""Bounds the memory of the compiled statements that Python's sqlite3 keeps for a connection.

The driver keeps the last 128 statements, whatever their size. An INSERT of many rows has a different text for each
number of rows, so a busy server fills the cache with them. Compiled, each character takes tens of bytes.
"""

import sqlite3

_CACHED_STATEMENTS = 128  # This is the default of `cached_statements` in sqlite3.connect.
_MAX_CHARACTERS = 250_000


class StatementCache:
    """Counts the text that a connection has compiled, and empties the driver's cache when that passes the limit."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.texts: set[str] = set()
        self.characters = 0

    def make_room_for(self, sql: str) -> None:
        """Call this before each statement runs."""
        if sql in self.texts:
            return
        if self.characters + len(sql) > _MAX_CHARACTERS:
            self._clear()
        self.texts.add(sql)
        self.characters += len(sql)

    def _clear(self) -> None:
        """The driver has no method that empties its cache, so tiny statements push the others out."""
        for number in range(_CACHED_STATEMENTS):
            self.connection.execute(f"SELECT {number}").fetchall()
        self.texts.clear()
        self.characters = 0
