"""The undocumented parts of Django that the adapter relies on. If one of these fails, Django has moved it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, transaction
from django.db.backends.postgresql.base import DatabaseWrapper

from executor.storage import django_adapter


@pytest.fixture(autouse=True)
def database_access(django_db_blocker):
    with django_db_blocker.unblock():
        yield


def test_another_thread_may_use_and_close_an_unpooled_connection():
    connection = django_adapter.UnpooledConnection()
    with ThreadPoolExecutor(1) as thread:
        rows = thread.submit(lambda: connection.driver.execute("SELECT 1").fetchall()).result()
        thread.submit(connection.close).result()
    assert rows == [(1,)]


def test_the_drivers_errors_become_djangos():
    with (
        contextlib.closing(django_adapter.UnpooledConnection()) as connection,
        pytest.raises(OperationalError),
        connection.translating_errors,
    ):
        connection.driver.execute("SELECT * FROM no_such_table")


def test_a_transaction_is_noticed():
    assert not django_adapter.is_in_transaction()
    with transaction.atomic():
        assert django_adapter.is_in_transaction()


@pytest.mark.parametrize("name", ["pool", "close_pool"])
def test_the_backend_that_pools_connections_exposes_its_pool(name):
    assert hasattr(DatabaseWrapper, name)
