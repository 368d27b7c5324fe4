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


# The probe needs all that counting needs: a script, a write, and keys that a cluster would keep apart.
# A ping would also succeed on a Redis that is full or read-only.
_PROBE_KEYS = ("toolcrib:probe", "toolcrib:second-probe")
_PROBE_SCRIPT = "redis.call('SET', KEYS[1], 1, 'EX', 5)"


class RedisDown(Exception):
    """Redis failed, either in this operation or in an earlier one that it has not recovered from."""


is_down = False
_lock = threading.Lock()


def client() -> Any:
    return django_redis.get_redis_connection("default")


def new_client(url: str, **overrides: Any) -> Any:
    """Return a client with connections of its own. The overrides take precedence over the URL."""
    from redis import ConnectionPool, Redis

    pool = ConnectionPool.from_url(url, socket_connect_timeout=1, socket_timeout=1)
    pool.connection_kwargs.update(overrides)
    return Redis.from_pool(pool)


def is_cluster(url: str) -> bool:
    """Return whether this Redis answers, and refuses a command whose keys belong to different shards."""
    from redis import exceptions

    try:
        with new_client(url, db=0) as connection:  # A cluster has no other database.
            connection.exists(*_PROBE_KEYS)
    except (exceptions.ClusterCrossSlotError, exceptions.ClusterDownError):
        return True
    # The last two come from a broker's URL with options that only Celery understands.
    except (exceptions.RedisError, OSError, TypeError, ValueError):
        return False
    return False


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
            client().eval(_PROBE_SCRIPT, len(_PROBE_KEYS), *_PROBE_KEYS)
            logger.warning("Redis is back.")
            is_down = False


def _reset_after_fork() -> None:
    """Try Redis again in a new process, because the thread that waits for recovery does not survive a fork."""
    global is_down
    is_down = False


os.register_at_fork(after_in_child=_reset_after_fork)
