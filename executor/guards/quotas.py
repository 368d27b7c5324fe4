"""Runs for each caller and calendar day or month, counted in the database."""

import math
import time
from datetime import UTC, datetime, timedelta

from executor.catalog.lookup import CatalogEntry
from executor.core.errors import Failure
from executor.limits.rate_limits import Allowance, Limit
from executor.storage.group_commit import read, write
from executor.telemetry import metrics
from registry.identity import Identity
from registry.models import RateWindow

_TABLE = RateWindow._meta.db_table
_TAKE = f"""
INSERT INTO {_TABLE} (key, used, ends_at) VALUES (?, 1, ?)
ON CONFLICT (key) DO UPDATE SET used = {_TABLE}.used + 1 WHERE {_TABLE}.used < ? RETURNING used
"""


def _present(entry: CatalogEntry, identity: Identity) -> tuple[Limit, float]:
    assert entry.quota
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    by_day = entry.quota.period == "day"
    end = today + timedelta(1) if by_day else (today.replace(day=1) + timedelta(32)).replace(day=1)
    return Limit(f"quota:{entry.tool_id}:{identity.scope}:{end:%Y-%m-%d}", entry.quota), end.timestamp()


def take(entry: CatalogEntry, identity: Identity) -> Allowance:
    limit, ends_at = _present(entry, identity)
    taken = write(_TAKE, limit.window, ends_at, limit.rate.calls) if limit.rate.calls else []
    return Allowance(limit, limit.rate.calls - taken[0][0] if taken else 0, ends_at, bool(taken))


def give_back(taken: Allowance) -> Allowance:
    write(f"UPDATE {_TABLE} SET used = used - 1 WHERE key = ?", taken.limit.window)
    return taken._replace(remaining=taken.remaining + 1)


def peek(entry: CatalogEntry, identity: Identity) -> Allowance:
    limit, ends_at = _present(entry, identity)
    used = sum(row[0] for row in read(f"SELECT used FROM {_TABLE} WHERE key = ?", limit.window))
    return Allowance(limit, max(0, limit.rate.calls - used), ends_at, used < limit.rate.calls)


def refusal(spent: Allowance, tool: str) -> Failure:
    metrics.count("limit_refusals", "quota")
    rate, renewal = spent.limit.rate, datetime.fromtimestamp(spent.ends_at, UTC)
    message = (
        f"You have used your {rate.calls} runs of {tool} for this {rate.period}. "
        f"There are more on {renewal:%Y-%m-%d} (UTC)."
    )
    return Failure("quota_exceeded", message, retry_after=max(1, math.ceil(spent.ends_at - time.time())))
