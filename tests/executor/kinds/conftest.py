import contextlib
import sqlite3

import pytest

from tests.databases import SETUP, database_at, postgres_at
from tests.mariadb import mariadb as mariadb


@pytest.fixture
def pg(api, postgres):
    with postgres_at(api, postgres.new_database()) as database:
        yield database


@pytest.fixture
def lite(api, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as connection:
        connection.executescript(SETUP)
        yield database_at(
            api, f"sqlite:///{tmp_path}/shop.db", lambda query: connection.execute(query).fetchall()
        )


@pytest.fixture(params=["lite", pytest.param("pg", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def shared_pg(in_process_server, postgres):
    """One database for the tests of a file that change nothing in it."""
    with postgres_at(in_process_server.admin, postgres.new_database()) as database:
        yield database
