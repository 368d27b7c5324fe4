"""Counts the refusals for overload by caller and minute.

The server is short of time just then, so a refusal only adds to a counter in memory. A periodic task finds out
whose the keys are, and stores the sums.
"""

import threading
import time
from collections import Counter
from typing import NamedTuple

from executor.audit.logs import timestamp
from executor.storage.group_commit import placeholders, write
from registry.identity import Identity
from registry.models import ApiKey, OAuthAccessToken, Overload
from registry.models.traffic import NO_CALLER

# Anyone can make up keys. Past this many counters, a request with yet another key is counted without a caller.
_MAX_KEY_COUNTERS = 5000
_TABLE = Overload._meta.db_table


class _CallerMinute(NamedTuple):
    caller: str
    minute: int  # Unix time.


class _KeyMinute(NamedTuple):
    digest: str  # Empty if the request had no key.
    minute: int
    caller: str = NO_CALLER  # The provider's access tokens are not stored, so they come with this instead.


_lock = threading.Lock()
_storing = threading.Lock()
_requests: Counter[_KeyMinute] = Counter()
_calls: Counter[_CallerMinute] = Counter()


def count_request(key: str | None, caller: str | None = None) -> None:
    """Count a request that was turned away unread, and so has no record. Give `caller` if it is known already."""
    digest = ApiKey.digest_of(key) if key and not caller else ""
    counter = _KeyMinute(digest, _this_minute(), caller or NO_CALLER)
    with _lock:
        if len(_requests) >= _MAX_KEY_COUNTERS and counter not in _requests:
            counter = counter._replace(digest="")
        _requests[counter] += 1


def count_call(identity: Identity) -> None:
    """Count a call that was refused within the pipeline. Its record says `unavailable`, as those of other faults do."""
    counter = _CallerMinute(NO_CALLER if identity.anonymous else identity.name, _this_minute())
    with _lock:
        _calls[counter] += 1


def _this_minute() -> int:
    return int(time.time()) // 60 * 60


def store_overload_counts() -> None:
    """Add the counts to the database. If that fails, they stay for the next time."""
    global _requests, _calls
    with _storing:
        with _lock:
            requests = _requests.copy()
            calls = _calls.copy()
        if not (requests or calls):
            return
        _add_to_database(_by_caller(requests), calls)
        with _lock:
            _requests -= requests
            _calls -= calls


def _by_caller(requests: Counter[_KeyMinute]) -> Counter[_CallerMinute]:
    digests = {counter.digest for counter in requests}
    keys = ApiKey.objects.filter(digest__in=digests, revoked_at=None)
    callers = dict(keys.values_list("digest", "caller__name"))
    callers |= OAuthAccessToken.objects.filter(digest__in=digests).values_list(
        "digest", "grant__caller__name"
    )
    by_caller: Counter[_CallerMinute] = Counter()
    for counter, count in requests.items():
        by_caller[_CallerMinute(callers.get(counter.digest, counter.caller), counter.minute)] += count
    return by_caller


def _add_to_database(requests: Counter[_CallerMinute], calls: Counter[_CallerMinute]) -> None:
    # Every process locks the rows in the same order, so that two cannot deadlock.
    counters = sorted({*requests, *calls})
    rows = [(each.caller, timestamp(each.minute), requests[each], calls[each]) for each in counters]
    write(
        f"INSERT INTO {_TABLE} (caller, minute, requests, calls) VALUES {', '.join([placeholders(4)] * len(rows))} "
        f"ON CONFLICT (minute, caller) DO UPDATE "
        f"SET requests = {_TABLE}.requests + excluded.requests, calls = {_TABLE}.calls + excluded.calls",
        *(value for row in rows for value in row),
    )
