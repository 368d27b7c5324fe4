"""Keeps track of the connections in Django's PostgreSQL pool, so that they can be aborted if the database
hangs.

The settings import this module, so it must not import any model.
"""

import weakref
from typing import Any

import psycopg

opened: weakref.WeakSet["PooledConnection"] = weakref.WeakSet()


class PooledConnection(psycopg.Connection[Any]):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        opened.add(self)
