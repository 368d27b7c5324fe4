"""Use of Toolcrib's own database while a token is being fetched."""

import contextlib
from collections.abc import Iterator

from django import db

from executor.core.errors import Failure
from executor.storage.group_commit import release_connection


@contextlib.contextmanager
def using_database() -> Iterator[None]:
    """A token is fetched on a thread of its own, whose connection to the database nothing else would close."""
    try:
        yield
    except db.Error:
        raise Failure("unavailable", "Toolcrib's database cannot be reached. Try again shortly.") from None
    finally:
        release_connection()
