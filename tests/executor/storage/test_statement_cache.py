"""A shared connection to SQLite keeps its usual statements compiled, and does not pile up large ones."""

import sqlite3

import pytest
from django.db import connection

from executor.storage.group_commit import Database, placeholders


@pytest.fixture
def database(django_db_blocker):
    with django_db_blocker.unblock():
        connection.cursor().execute("PRAGMA journal_mode = WAL")
        database = Database(durable=False)
        database.execute("CREATE TEMP TABLE numbers (number)")
        yield database
        database.close()
        connection.close()


@pytest.fixture
def compiled_inserts(database):
    """SQLite asks its authorizer when it compiles a statement, and not when it runs one again."""
    tables = []

    def authorize(action, table, *_):
        if action == sqlite3.SQLITE_INSERT:
            tables.append(table)
        return sqlite3.SQLITE_OK

    database.connection.driver.set_authorizer(authorize)
    return tables


def insertion(rows):
    return f"INSERT INTO numbers VALUES {', '.join([placeholders(1)] * rows)}", range(rows)


def test_statements_that_come_again_are_compiled_once(database, compiled_inserts):
    for _ in range(100):
        database.write([insertion(rows) for rows in range(100, 120)])
    assert len(compiled_inserts) == 20


def test_large_statements_are_dropped_without_harm_to_their_transaction(database, compiled_inserts):
    sizes = range(5000, 5020)
    database.write([insertion(rows) for rows in sizes])
    assert database.execute("SELECT count(*) FROM numbers") == [(sum(sizes),)]

    database.write([insertion(rows) for rows in sizes])
    assert len(compiled_inserts) == 2 * len(sizes)
