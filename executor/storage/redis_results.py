"""Cached results in Redis. They keep to half of its memory, so that they never push out a rate limit's count.

A full Redis evicts counts or refuses to raise them, depending on a policy that its operator chooses. So the
results make room for each other before it comes to that.
"""

import functools
import math
import threading
import time
from typing import Any

from executor.core.config import config
from executor.storage import shared_redis

# The keys of all results, by time of expiry. Installations share it, as they share the memory.
_INDEX_KEY = "toolcrib:results"

# Redis's buffers count as its memory too. So a process moves one large result at a time, on one connection.
_LARGE_BYTES = 32 * 2**10
_large_transfer = threading.Lock()
_MAX_SHARE_OF_ONE_RESULT = 1 / 32

# KEYS has the result's key and the index. ARGV has the result, its lifetime in ms, and the present time in ms.
# The deletions are bounded, because Redis does nothing else while a script runs.
_STORE_SCRIPT = """
local key, index, result, lifetime, now = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local memory = redis.pcall('INFO', 'memory')
if type(memory) ~= 'string' then return end
local function field(name) return tonumber(string.match(memory, '\\n' .. name .. ':(%d+)')) or 0 end
local capacity = field('maxmemory') > 0 and field('maxmemory') or field('total_system_memory')
local excess = capacity > 0 and field('used_memory') + #result - capacity / 2 or 0
redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
for _ = 1, 1000 do
    local next_to_expire = excess > 0 and redis.call('ZPOPMIN', index)[1]
    if not next_to_expire then break end
    excess = excess - redis.call('STRLEN', next_to_expire) - 2 * #next_to_expire
    redis.call('DEL', next_to_expire)
end
if excess > 0 then return end
redis.call('SET', key, result, 'PX', ARGV[2])
redis.call('ZADD', index, now + lifetime, key)
if redis.call('PTTL', index) < lifetime then redis.call('PEXPIRE', index, ARGV[2]) end
"""


@functools.cache
def _store_script() -> Any:
    return shared_redis.client().register_script(_STORE_SCRIPT)


@functools.cache
def _large_transfer_client() -> Any:
    return shared_redis.new_client(config.redis_url)


def read(key: str) -> str | None:
    """Return the result that is stored under this key. Raises RedisDown."""
    stored = shared_redis.attempt(lambda: shared_redis.client().getrange(key, 0, _LARGE_BYTES))
    if len(stored) > _LARGE_BYTES:
        with _large_transfer:
            stored = shared_redis.attempt(lambda: _large_transfer_client().get(key))
    return stored.decode("utf-8", "surrogatepass") if stored else None


def write(key: str, result_text: str, ttl_seconds: float) -> None:
    """Store a result, if room can be made for it. Raises RedisDown."""
    result = result_text.encode("utf-8", "surrogatepass")

    def store(client: Any) -> None:
        arguments = [result, math.ceil(ttl_seconds * 1000), int(time.time() * 1000)]
        shared_redis.attempt(lambda: _store_script()([key, _INDEX_KEY], arguments, client))

    if len(result) <= _LARGE_BYTES:
        store(shared_redis.client())
        return
    with _large_transfer:
        memory = shared_redis.attempt(_memory_report)
        if memory and len(result) <= (memory.get("maxmemory") or math.inf) * _MAX_SHARE_OF_ONE_RESULT:
            store(_large_transfer_client())


def reports_its_memory() -> bool:
    """Return whether Redis says how full it is. If it does not, no result is stored. Raises RedisDown."""
    return shared_redis.attempt(_memory_report) is not None


def _memory_report() -> dict[str, Any] | None:
    from redis import ResponseError  # The client is slow to import, so only those who use Redis load it.

    try:
        return dict(shared_redis.client().info("memory"))
    except ResponseError:
        return None
