"""Rate limits: checked and counted in one atomic step, in Redis or in the database."""

import contextlib
import functools
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from executor.core.config import config
from executor.core.errors import Failure
from executor.storage import shared_redis
from executor.storage.batching import Batcher
from executor.storage.group_commit import IS_SQLITE, Database, GroupCommit
from executor.storage.result_cache import namespace
from executor.storage.shared_redis import RedisDown
from executor.telemetry import metrics
from registry.models import RateWindow

PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
RATE_PATTERN = rf"^[0-9]{{1,12}}/({'|'.join(PERIODS)})$"


class Rate(NamedTuple):
    calls: int
    period: str

    @classmethod
    def parse(cls, text: str) -> "Rate":
        calls, _, period = text.strip().partition("/")
        return cls(int(calls), period)

    @property
    def per_second(self) -> float:
        return self.calls / PERIODS[self.period]


class Limit(NamedTuple):
    key: str
    rate: Rate
    applies_to: str = "you"

    @property
    def window(self) -> str:
        return f"{self.key}:{self.rate.period}"


class Allowance(NamedTuple):
    """Where a caller stands against one limit."""

    limit: Limit
    remaining: int
    ends_at: float
    admitted: bool

    def refusal(self, tool: str) -> Failure:
        wait, rate = max(1, math.ceil(self.ends_at - time.time())), self.limit.rate
        message = f"{tool} allows {self.limit.applies_to} {rate.calls} calls per {rate.period}. Try again in {wait} s."
        return Failure("rate_limited", message, retry_after=wait)


def admit(limits: Sequence[Limit]) -> Allowance:
    """Count one call against all the limits, or against none. Returns the tightest."""
    allowances = None
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            allowances = _redis_trip.submit(tuple(limits))
    tightest, *others = allowances or database_counter.submit(limits)
    if others:
        tightest = min(tightest, *others, key=lambda each: (each.remaining, -each.ends_at))
    if not tightest.admitted:
        metrics.count("limit_refusals", "rate")
    return tightest


def reset(limit: Limit) -> None:
    RateWindow.objects.filter(key=limit.window).delete()
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            shared_redis.attempt(lambda: shared_redis.client().delete(_redis_key(limit)))


def peek(limits: Sequence[Limit]) -> list[Allowance]:
    """Where things stand, without counting."""
    return [_standing(limit) for limit in limits]


def _standing(limit: Limit) -> Allowance:
    now, found = time.time(), None
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            both = shared_redis.client().pipeline().get(_redis_key(limit)).pttl(_redis_key(limit))
            count, milliseconds = shared_redis.attempt(both.execute)
            found = [(int(count), now + milliseconds / 1000)] if count else []
    if found is None:
        found = list(
            RateWindow.objects.filter(key=limit.window, ends_at__gt=now).values_list("used", "ends_at")
        )
    used, ends_at = found[0] if found else (0, now + PERIODS[limit.rate.period])
    return Allowance(limit, max(0, limit.rate.calls - used), ends_at, used < limit.rate.calls)


def _redis_key(limit: Limit) -> str:
    return f"toolcrib:{namespace()}:limit:{limit.window}"


# ARGV has, for each group of calls under the same limits: how many calls, how many limits, and each limit's size and
# length. The answer has, for each group: how many get in, and each limit's count before them and its time left.
_SCRIPT = """
local answers, at, first = {}, 1, 0
while at <= #ARGV do
    local admitted, limits, standings = tonumber(ARGV[at]), tonumber(ARGV[at + 1]), {}
    for i = 1, limits do
        local left = tonumber(ARGV[at + 2 * i]) - tonumber(redis.call('GET', KEYS[first + i]) or 0)
        admitted = math.max(0, math.min(admitted, left))
    end
    for i = 1, limits do
        local key = KEYS[first + i]
        local used = redis.call('INCRBY', key, admitted)
        if redis.call('PTTL', key) < 0 then redis.call('PEXPIRE', key, ARGV[at + 2 * i + 1]) end
        standings[i] = {used - admitted, redis.call('PTTL', key)}
    end
    answers[#answers + 1] = {admitted, standings}
    at, first = at + 2 + 2 * limits, first + limits
end
return answers
"""


@functools.cache
def _script() -> Any:
    return shared_redis.client().register_script(_SCRIPT)


def _count_in_redis(calls: list[tuple[Limit, ...]]) -> list[list[Allowance]]:
    groups, numbers = Counter(calls), []
    for limits, count in groups.items():
        numbers += [count, len(limits)]
        numbers += [n for limit in limits for n in (limit.rate.calls, PERIODS[limit.rate.period] * 1000)]
    keys = [_redis_key(limit) for limits in groups for limit in limits]
    answers = shared_redis.attempt(lambda: _script()(keys, numbers))
    turns = {limits: _in_turn(limits, *answer) for limits, answer in zip(groups, answers, strict=True)}
    return [next(turns[limits]) for limits in calls]


def _in_turn(limits: Sequence[Limit], admitted: int, answers: list[list[int]]) -> Iterator[list[Allowance]]:
    now = time.time()
    for place in itertools.count(1):
        taken, gets_in = min(place, admitted), place <= admitted
        yield [
            Allowance(limit, max(0, limit.rate.calls - before - taken), now + left / 1000, gets_in)
            for limit, (before, left) in zip(limits, answers, strict=True)
        ]


_redis_trip = Batcher(_count_in_redis)

_TABLE = RateWindow._meta.db_table
_ADD = f"""
INSERT INTO {_TABLE} (key, used, ends_at) VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET
    used = excluded.used + CASE WHEN {_TABLE}.ends_at <= ? THEN 0 ELSE {_TABLE}.used END,
    ends_at = CASE WHEN {_TABLE}.ends_at <= ? THEN excluded.ends_at ELSE {_TABLE}.ends_at END
RETURNING used, ends_at
"""
_GIVE_BACK = f"UPDATE {_TABLE} SET used = used - ? WHERE key = ? AND ends_at = ?"


def _count_in_database(database: Database, calls: list[Sequence[Limit]]) -> list[list[Allowance]]:
    """Count the whole batch, then give back what the refused calls did not use."""
    wanted: defaultdict[tuple[str, str], int] = defaultdict(int)
    for limits in calls:
        for limit in limits:
            wanted[limit.window, limit.rate.period] += 1
    used, ends_at, refused = {}, {}, defaultdict[str, int](int)
    answers = []
    # With one limit, a count is too high only while that limit refuses everyone anyway.
    interlocked = any(len(limits) > 1 for limits in calls)
    with database.writing():
        if interlocked:
            database.execute("BEGIN IMMEDIATE" if IS_SQLITE else "BEGIN")
        now = time.time()
        for (window, period), count in sorted(wanted.items()):  # One order everywhere, so no deadlock.
            [(total, ends_at[window])] = database.execute(
                _ADD, (window, count, now + PERIODS[period], now, now)
            )
            used[window] = total - count
        for limits in calls:
            admitted = all(used[limit.window] < limit.rate.calls for limit in limits)
            for limit in limits:
                (used if admitted else refused)[limit.window] += 1
            answers.append(
                [
                    Allowance(
                        limit, max(0, limit.rate.calls - used[limit.window]), ends_at[limit.window], admitted
                    )
                    for limit in limits
                ]
            )
        for window, count in refused.items():
            database.execute(_GIVE_BACK, (count, window, ends_at[window]))
        if interlocked:
            database.execute("COMMIT")
    return answers


# A power cut may lose the last few counts, which is not worth a wait for the disk on every call.
database_counter = GroupCommit(_count_in_database, writes=True, durable=False)
