"""Limits how often each caller runs a tool in a calendar day or month. Runs are counted in the database."""

import math
import time
from datetime import UTC, datetime

from executor.call.request import Call
from executor.call.state import Admission
from executor.catalog.entries import CatalogEntry
from executor.core.errors import Failure
from executor.limits.rate_limits import Allowance, Limit, end_of_calendar_period
from executor.storage.group_commit import read, write
from executor.telemetry import metrics
from registry.identity import Identity
from registry.models import RateWindow

_TABLE = RateWindow._meta.db_table
_TAKE = f"""
INSERT INTO {_TABLE} (key, used, ends_at) VALUES (?, 1, ?)
ON CONFLICT (key) DO UPDATE SET used = {_TABLE}.used + 1 WHERE {_TABLE}.used < ? RETURNING used
"""


def count_run(call: Call, entry: CatalogEntry, admission: Admission) -> None:
    """Takes one run from the caller's quota, or raises `quota_exceeded`. A tool's own saved test is free."""
    if entry.quota is None or (call.test_run and call.trial):
        return
    limit, ends_at = _current_period(entry, call.identity)
    taken = write(_TAKE, limit.window, ends_at, limit.rate.calls) if limit.rate.calls else []
    if not taken:
        admission.quota = Allowance(limit, 0, ends_at, admitted=False)
        raise refusal(admission.quota, call.tool)
    [(used,)] = taken
    admission.quota = Allowance(limit, limit.rate.calls - used, ends_at, admitted=True)


def _current_period(entry: CatalogEntry, identity: Identity) -> tuple[Limit, float]:
    """The caller's limit for this day or month in UTC, and the time at which that ends."""
    assert entry.quota
    end = end_of_calendar_period(entry.quota.period, datetime.now(UTC))
    return Limit(f"quota:{entry.tool_id}:{identity.scope}:{end:%Y-%m-%d}", entry.quota), end.timestamp()


def give_back(taken: Allowance) -> Allowance:
    write(f"UPDATE {_TABLE} SET used = used - 1 WHERE key = ?", taken.limit.window)
    return taken._replace(remaining=taken.remaining + 1)


def peek(entry: CatalogEntry, identity: Identity) -> Allowance:
    """What is left of the quota. Nothing is counted."""
    limit, ends_at = _current_period(entry, identity)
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
