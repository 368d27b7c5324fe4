"""Keeps this installation apart from others on the same Redis or broker, even from a copy of its database.

A copy has the same secret key and the same rows, so only the place where it is stored can tell it apart.
"""

import functools
import hmac
import os
import socket

from django.conf import settings

from executor.storage.group_commit import IS_SQLITE, read

_DATABASE = settings.DATABASES["default"]


def keyed_hash(text: str) -> str:
    return hmac.digest(settings.SECRET_KEY.encode(), text.encode(), "sha256").hex()


@functools.cache
def namespace() -> str:
    """Return the prefix of this installation's keys and queue.

    All its processes must agree on it, so it does not depend on the address by which they reach the database.
    """
    return keyed_hash(f"redis namespace {_database_identity()}")[:16]


def _database_identity() -> str:
    if IS_SQLITE:
        return str(os.stat(_DATABASE["NAME"]).st_ino)
    [(name,)] = read("SELECT concat(current_database(), '.', current_schema())")
    if read("SELECT has_function_privilege('pg_control_system()', 'execute')") != [(True,)]:
        return str(name)
    [(cluster,)] = read("SELECT system_identifier FROM pg_control_system()")
    return f"{cluster} {name}"


@functools.cache
def database_address() -> str:
    """Return where this process finds the database. Unlike the namespace, it differs for a clone of the disk."""
    if IS_SQLITE:
        return f"{socket.gethostname()}:{os.path.realpath(_DATABASE['NAME'])}"
    return f"{_DATABASE.get('HOST')}:{_DATABASE.get('PORT')}"
