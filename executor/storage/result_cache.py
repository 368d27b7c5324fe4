"""The cache of tools' results, in Redis or in this process's memory. It holds successes only, as JSON text."""

import contextlib
import functools
from typing import Any

from django.core.cache import caches
from django.core.cache.backends.base import BaseCache

from executor.core.config import config
from executor.storage import redis_results, shared_redis
from executor.storage.namespace import database_address, keyed_hash, namespace
from executor.storage.shared_redis import RedisDown
from registry import jsontext

# Local memory is bounded by its number of entries, so each entry needs a bound too.
_MAX_LOCAL_ENTRY_CHARACTERS = 256 * 1024


@functools.cache
def _local_cache() -> BaseCache:
    return caches["default"]  # Looked up once: Django would build one for each thread.


def result_key(tool: str, *key_parts: Any) -> str:
    # The hash is keyed, so that someone who can read Redis cannot guess secret arguments from it.
    digest = keyed_hash(database_address() + jsontext.canonical(key_parts))
    return f"toolcrib:{namespace()}:result:{tool}:{digest}"


def read(key: str) -> str | None:
    if not config.redis_url:
        cached: str | None = _local_cache().get(key)
        return cached
    try:
        return redis_results.read(key)
    except RedisDown:
        return None


def write(key: str, result_text: str, ttl_seconds: float) -> None:
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            redis_results.write(key, result_text, ttl_seconds)
    elif len(result_text) <= _MAX_LOCAL_ENTRY_CHARACTERS:
        _local_cache().set(key, result_text, ttl_seconds)


def is_reachable() -> bool:
    try:
        shared_redis.attempt(lambda: shared_redis.client().get("toolcrib:probe"))
    except RedisDown:
        return False
    return True
