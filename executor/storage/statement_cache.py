"""Bounds the memory of the compiled statements that Python's sqlite3 keeps for a connection.

The driver keeps the last 128, whatever their size, and a statement for many rows has another text for each number
of rows. Compiled, such a statement takes about 20 bytes for each character.
"""

import sqlite3

_DRIVER_CAPACITY = 128
_MAX_CHARACTERS = 250_000


class StatementCache:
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
        """The driver has no method for this, so tiny statements push the others out."""
        for number in range(_DRIVER_CAPACITY):
            self.connection.execute(f"SELECT {number}").fetchall()
        self.texts.clear()
        self.characters = 0
