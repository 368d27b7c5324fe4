"""Redis, when it is configured and answering. Calls go on without it."""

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

_FAULTS: tuple[type[Exception], ...] = (OSError,)
if config.redis_url:  # It takes 100 ms and 10 MB to import.
    import django_redis.exceptions
    from redis import RedisError

    _FAULTS += (RedisError, django_redis.exceptions.ConnectionInterrupted)


class RedisDown(Exception):
    pass


is_down = False


def client() -> Any:
    return django_redis.get_redis_connection("default")


def attempt(operation: Callable[[], Result]) -> Result:
    """After one failure, no call waits on Redis until a thread of its own has found it back."""
    global is_down
    if is_down:
        raise RedisDown
    try:
        return operation()
    except _FAULTS as error:
        with _lock:
            was_up, is_down = not is_down, True
        if was_up:
            logger.warning("Redis failed (%s). The cache will miss, and limits count in the database.", error)
            threading.Thread(target=_look_for_redis, name="redis", daemon=True).start()
        raise RedisDown from error


def _look_for_redis() -> None:
    global is_down
    while is_down:
        time.sleep(1)
        with contextlib.suppress(*_FAULTS):
            # A write, since a full or read-only Redis still answers a ping.
            client().set("toolcrib:probe", 1, ex=5)
            logger.warning("Redis is back.")
            is_down = False


def _forget() -> None:
    """The thread that would find Redis back does not survive a fork."""
    global is_down
    is_down = False


_lock = threading.Lock()
os.register_at_fork(after_in_child=_forget)
