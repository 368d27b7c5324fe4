"""Counts the runs of a canary's two versions in memory, and adds them to its tallies in the background."""

import bisect
import threading
from collections import Counter
from typing import NamedTuple

from executor.call.state import CallState
from executor.catalog.canaries import Audience, CanarySide
from executor.storage.group_commit import placeholders, write
from registry.models import CanaryTally
from registry.models.traffic import BANDS

# The other faults are the caller's, which include every refusal, and Toolcrib's own.
_COUNTED_FAULTS = ("tool", "upstream")

_USER_GROUPS = 20
_WITHOUT_KEY = "anonymous:"  # They count as one caller, since anyone can have many addresses.
_ROWS_PER_STATEMENT = 500
_TABLE = CanaryTally._meta.db_table


class _Key(NamedTuple):
    canary_id: int
    is_new: bool
    caller: str
    user_group: int
    band: int


_lock = threading.Lock()
_calls = Counter[_Key]()
_failures = Counter[_Key]()


def blames_tool(recorded_error: object) -> bool:
    """Whether the `error` of a call's record counts against its tool, as it would in `count_call`."""
    if not isinstance(recorded_error, dict):
        return False
    return recorded_error.get("cause_fault", recorded_error.get("fault")) in _COUNTED_FAULTS


def count_call(state: CallState, side: CanarySide) -> None:
    """Counts an ended call if its tool ran, and either succeeded or is to blame."""
    call, failure, attempts = state.call, state.failure, state.run_log.attempts
    if not attempts:
        return
    if failure and (failure.cause_fault or failure.fault) not in _COUNTED_FAULTS:
        return
    if failure and call.within and call.within.passed:
        return
    milliseconds = sum(attempt["duration_ms"] for attempt in attempts)
    key = _Key(
        *side,
        caller=_WITHOUT_KEY if call.identity.anonymous else call.identity.name,
        user_group=Audience(call.identity.name, call.user_id).percentile("group") % _USER_GROUPS,
        band=bisect.bisect_left(BANDS, milliseconds, hi=len(BANDS) - 1),
    )
    with _lock:
        _calls[key] += 1
        _failures[key] += failure is not None


def store_counts() -> set[int]:
    """Returns the ids of the canaries that have new counts. If the database fails, those counts are dropped."""
    with _lock:
        # Every process locks the rows in the same order, so that two cannot deadlock.
        rows = [(*key, calls, _failures[key]) for key, calls in sorted(_calls.items())]
        canary_ids = {key.canary_id for key in _calls}
        _calls.clear()
        _failures.clear()
    columns = ", ".join(_Key._fields)
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        batch = rows[start : start + _ROWS_PER_STATEMENT]
        write(
            f"INSERT INTO {_TABLE} ({columns}, calls, failures) "
            f"VALUES {', '.join(placeholders(len(row)) for row in batch)} ON CONFLICT ({columns}) DO UPDATE "
            f"SET calls = {_TABLE}.calls + excluded.calls, failures = {_TABLE}.failures + excluded.failures",
            *(value for row in batch for value in row),
        )
    return canary_ids
