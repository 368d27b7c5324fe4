"""The connections of Django's PostgreSQL pool, known from their start. The settings import this."""

import weakref
from typing import Any

import psycopg

opened: weakref.WeakSet["PooledConnection"] = weakref.WeakSet()


class PooledConnection(psycopg.Connection[Any]):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        opened.add(self)
