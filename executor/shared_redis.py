"""Redis, when it is configured and answering. Calls go on without it."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from django_redis.exceptions import ConnectionInterrupted
from redis import RedisError

Result = TypeVar("Result")

logger = logging.getLogger(__name__)

_REST_SECONDS = 5


class RedisDown(Exception):
    pass


class Breaker:
    """After one failure, no call waits on Redis again until a single one has found it back."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.retry_at: float | None = None

    def attempt(self, operation: Callable[[], Result]) -> Result:
        if self.retry_at is not None:
            with self.lock:
                if self.retry_at is not None and time.monotonic() < self.retry_at:
                    raise RedisDown
                self.retry_at = time.monotonic() + _REST_SECONDS
        try:
            result = operation()
        except (RedisError, ConnectionInterrupted, OSError) as error:
            if self.retry_at is None:
                logger.warning(
                    "Redis failed (%s). The cache will miss, and limits count in the database.", error
                )
            self.retry_at = time.monotonic() + _REST_SECONDS
            raise RedisDown from error
        if self.retry_at is not None:
            logger.warning("Redis is back.")
            self.retry_at = None
        return result


breaker = Breaker()
