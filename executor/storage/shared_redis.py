"""Access to Redis behind a circuit breaker. Calls go on without Redis while it is down."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from executor.core.config import config

Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_REDIS_ERRORS: tuple[type[Exception], ...] = (OSError,)
if config.redis_url:  # Importing the client takes 100 ms and 10 MB, so it is done only if needed.
    import django_redis.exceptions
    from redis import RedisError

    _REDIS_ERRORS += (RedisError, django_redis.exceptions.ConnectionInterrupted)


class RedisDown(Exception):
    """Redis failed, either in this operation or in an earlier one that it has not recovered from."""


is_down = False
_lock = threading.Lock()


def client() -> Any:
    return django_redis.get_redis_connection("default")


def new_client(url: str) -> Any:
    """Return a client with connections of its own."""
    from redis import Redis

    return Redis.from_url(url, socket_connect_timeout=1, socket_timeout=1)


def attempt(operation: Callable[[], Result]) -> Result:
    """Run an operation on Redis, or raise RedisDown.

    After one failure, every attempt fails at once until a background thread finds that Redis works again.
    """
    global is_down
    if is_down:
        raise RedisDown
    try:
        return operation()
    except _REDIS_ERRORS as error:
        with _lock:
            was_up = not is_down
            is_down = True
        if was_up:
            logger.warning("Redis failed (%s). The cache will miss, and limits count in the database.", error)
            threading.Thread(target=_wait_for_recovery, name="redis", daemon=True).start()
        raise RedisDown from error


def _wait_for_recovery() -> None:
    global is_down
    while is_down:
        time.sleep(1)
        with contextlib.suppress(*_REDIS_ERRORS):
            # The probe is a write, since a full or read-only Redis still answers a ping.
            client().set("toolcrib:probe", 1, ex=5)
            logger.warning("Redis is back.")
            is_down = False


def _reset_after_fork() -> None:
    """Try Redis again in a new process, because the thread that waits for recovery does not survive a fork."""
    global is_down
    is_down = False


os.register_at_fork(after_in_child=_reset_after_fork)
