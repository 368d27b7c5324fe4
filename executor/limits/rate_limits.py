"""Rate limits: checked and counted in one atomic step, in Redis or in the database."""

import contextlib
import functools
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from executor.core.config import config
from executor.core.errors import Failure
from executor.limits.concurrency import let_other_calls_join
from executor.storage import shared_redis
from executor.storage.batching import Batcher
from executor.storage.group_commit import IS_SQLITE, Database, GroupCommit
from executor.storage.namespace import namespace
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


def end_of_calendar_period(period: str, moment: datetime) -> datetime:
    """Return the end of the day or month that holds this moment."""
    today = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return today + timedelta(days=1)
    day_in_next_month = today.replace(day=1) + timedelta(days=32)
    return day_in_next_month.replace(day=1)


class Limit(NamedTuple):
    """A rate, and the key under which calls are counted against it."""

    key: str
    rate: Rate
    applies_to: str = "you"  # How a refusal names those who share the limit.
    # A key that holds a row's id needs another in Redis, whose counts outlast a restore of the database.
    redis_key: str | None = None

    @property
    def window(self) -> str:
        """The key of the counter. It includes the period, so a new period starts a new count."""
        return f"{self.key}:{self.rate.period}"


class Allowance(NamedTuple):
    """How much of one limit is left, when its window ends, and whether this call was let through."""

    limit: Limit
    remaining: int
    ends_at: float
    admitted: bool

    def refusal(self, tool: str) -> Failure:
        wait = max(1, math.ceil(self.ends_at - time.time()))
        rate = self.limit.rate
        message = f"{tool} allows {self.limit.applies_to} {rate.calls} calls per {rate.period}. Try again in {wait} s."
        return Failure("rate_limited", message, retry_after=wait)


def admit(limits: Sequence[Limit]) -> Allowance:
    """Count one call against all the limits, or against none if any is used up. Return the one with least left."""
    allowances = None
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            allowances = _redis_counter.submit(tuple(limits))
    tightest, *others = allowances or database_counter.submit(limits)
    if others:
        tightest = min(tightest, *others, key=lambda allowance: (allowance.remaining, -allowance.ends_at))
    if not tightest.admitted:
        metrics.count("limit_refusals", "rate")
    return tightest


def reset(limit: Limit) -> None:
    RateWindow.objects.filter(key=limit.window).delete()
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            shared_redis.attempt(lambda: shared_redis.client().delete(_redis_key(limit)))


def peek(limits: Sequence[Limit]) -> list[Allowance]:
    """Return what is left of each limit, without counting a call."""
    return [_peek_one(limit) for limit in limits]


def _peek_one(limit: Limit) -> Allowance:
    now = time.time()
    used, ends_at = _open_window(limit, now) or (0, now + PERIODS[limit.rate.period])
    return Allowance(limit, max(0, limit.rate.calls - used), ends_at, admitted=used < limit.rate.calls)


def _open_window(limit: Limit, now: float) -> tuple[int, float] | None:
    """Return the count and the end of the limit's window, or None if no window is open."""
    if config.redis_url:
        with contextlib.suppress(RedisDown):
            pipeline = shared_redis.client().pipeline().get(_redis_key(limit)).pttl(_redis_key(limit))
            count, milliseconds_left = shared_redis.attempt(pipeline.execute)
            return (int(count), now + milliseconds_left / 1000) if count else None
    return RateWindow.objects.filter(key=limit.window, ends_at__gt=now).values_list("used", "ends_at").first()


def _redis_key(limit: Limit) -> str:
    return f"toolcrib:{namespace()}:limit:{limit.redis_key or limit.key}:{limit.rate.period}"


# Counts a batch of calls, which are grouped by the limits that apply to them.
# For each group, ARGV has the number of calls, the number of limits, and each limit's size and period in ms.
# For each group, the answer has how many calls are admitted, and each limit's earlier count and ms left.
# It is one string of numbers, because the client takes far longer to read nested arrays.
_COUNT_SCRIPT = """
local answers, arg_index, key_offset = {}, 1, 0
while arg_index <= #ARGV do
    local admitted, limits = tonumber(ARGV[arg_index]), tonumber(ARGV[arg_index + 1])
    for i = 1, limits do
        local left = tonumber(ARGV[arg_index + 2 * i]) - tonumber(redis.call('GET', KEYS[key_offset + i]) or 0)
        admitted = math.max(0, math.min(admitted, left))
    end
    table.insert(answers, admitted)
    for i = 1, limits do
        local key = KEYS[key_offset + i]
        local used = redis.call('INCRBY', key, admitted)
        if redis.call('PTTL', key) < 0 then redis.call('PEXPIRE', key, ARGV[arg_index + 2 * i + 1]) end
        table.insert(answers, used - admitted)
        table.insert(answers, redis.call('PTTL', key))
    end
    arg_index = arg_index + 2 + 2 * limits
    key_offset = key_offset + limits
end
return table.concat(answers, ' ')
"""


@functools.cache
def _count_script() -> Any:
    return shared_redis.client().register_script(_COUNT_SCRIPT)


def _count_in_redis(calls: list[tuple[Limit, ...]]) -> list[list[Allowance]]:
    """Count a batch of calls, each given as its limits, and return the allowances of each call."""
    group_sizes = Counter(calls)
    keys = []
    arguments = []
    for limits, call_count in group_sizes.items():
        arguments += [call_count, len(limits)]
        for limit in limits:
            keys.append(_redis_key(limit))
            arguments += [limit.rate.calls, PERIODS[limit.rate.period] * 1000]
    numbers = map(int, shared_redis.attempt(lambda: _count_script()(keys, arguments)).split())
    allowances = {}
    for limits in group_sizes:
        admitted_count = next(numbers)
        windows = [(next(numbers), next(numbers)) for _ in limits]
        allowances[limits] = _allowances_in_order(limits, admitted_count, windows)
    return [next(allowances[limits]) for limits in calls]


def _allowances_in_order(
    limits: Sequence[Limit], admitted_count: int, windows: list[tuple[int, int]]
) -> Iterator[list[Allowance]]:
    """Yield the allowances of a group's first call, then those of its second, and so on."""
    now = time.time()
    for call_number in itertools.count(1):
        admitted = call_number <= admitted_count
        counted = min(call_number, admitted_count)
        yield [
            Allowance(limit, max(0, limit.rate.calls - used_before - counted), now + ms_left / 1000, admitted)
            for limit, (used_before, ms_left) in zip(limits, windows, strict=True)
        ]


_redis_counter = Batcher(_count_in_redis, gather=let_other_calls_join)

_TABLE = RateWindow._meta.db_table
_ADD = f"""
INSERT INTO {_TABLE} (key, used, ends_at) VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET
    used = excluded.used + CASE WHEN {_TABLE}.ends_at <= ? THEN 0 ELSE {_TABLE}.used END,
    ends_at = CASE WHEN {_TABLE}.ends_at <= ? THEN excluded.ends_at ELSE {_TABLE}.ends_at END
RETURNING used, ends_at
"""
_GIVE_BACK = f"UPDATE {_TABLE} SET used = used - ? WHERE key = ? AND ends_at = ?"


def _count_in_database(database: Database, calls: list[Sequence[Limit]]) -> list[list[Allowance]]:
    """Count the whole batch, give back what the refused calls did not use, and return each call's allowances."""
    requested: defaultdict[tuple[str, str], int] = defaultdict(int)
    for limits in calls:
        for limit in limits:
            requested[limit.window, limit.rate.period] += 1
    used: dict[str, int] = {}
    ends_at: dict[str, float] = {}
    refused: defaultdict[str, int] = defaultdict(int)
    allowances = []
    # A count is too high until it is given back. With one limit for each call no transaction has to hide
    # that, because it happens only while that limit refuses every call anyway.
    needs_transaction = any(len(limits) > 1 for limits in calls)
    with database.writing():
        if needs_transaction:
            database.execute("BEGIN IMMEDIATE" if IS_SQLITE else "BEGIN")
        now = time.time()
        # Every process locks the rows in the same order, so that two cannot deadlock.
        for (window, period), count in sorted(requested.items()):
            [(total, window_end)] = database.execute(_ADD, (window, count, now + PERIODS[period], now, now))
            used[window] = total - count
            ends_at[window] = window_end
        for limits in calls:
            admitted = all(used[limit.window] < limit.rate.calls for limit in limits)
            call_allowances = []
            for limit in limits:
                window = limit.window
                if admitted:
                    used[window] += 1
                else:
                    refused[window] += 1
                remaining = max(0, limit.rate.calls - used[window])
                call_allowances.append(Allowance(limit, remaining, ends_at[window], admitted))
            allowances.append(call_allowances)
        for window, count in refused.items():
            database.execute(_GIVE_BACK, (count, window, ends_at[window]))
        if needs_transaction:
            database.execute("COMMIT")
    return allowances


# A power cut may lose the last few counts. Preventing that is not worth a wait for the disk on every call.
database_counter = GroupCommit(_count_in_database, writes=True, durable=False, gather=let_other_calls_join)
