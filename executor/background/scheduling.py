"""Chooses which queued call this process starts next, so that callers share its threads fairly."""

import threading
import time
from typing import NamedTuple

from executor.background import runner
from executor.background.runner import TABLE, Claim
from executor.core.config import config
from executor.limits import concurrency
from executor.limits.fair_slots import FairSlots
from executor.storage.group_commit import read
from registry.models.state import QUEUED

_OLDEST_OF_EACH_CALLER = f"""
SELECT id, scope FROM (
    SELECT id, scope, accepted_at, row_number() OVER (PARTITION BY scope ORDER BY accepted_at) AS place
    FROM {TABLE} WHERE state = '{QUEUED}'
) AS queued WHERE place = 1 ORDER BY accepted_at
"""

# A queued call's tool is encrypted, so these slots are shared by caller alone. The caller stands in for the tool.
_slots = FairSlots(config.long_call_threads)
_choosing = threading.Lock()
_last_start_by_caller: dict[str, float] = {}


class ScheduledCall(NamedTuple):
    claim: Claim
    caller: str

    def run(self) -> None:
        try:
            runner.finish(*self.claim)
        finally:
            _slots.release(self.caller, self.caller)
            runner.work_to_do.set()


def claim_next() -> ScheduledCall | None:
    """Claims the call whose turn it is, which must then be run. None means that no call may start now."""
    with _choosing:
        while _slots.used < _slots.capacity and not concurrency.draining.is_set():
            candidate = _reserve_slot_for_next()
            if candidate is None:
                break
            call_id, caller = candidate
            claim = None
            try:
                claim = runner.claim(call_id)
            finally:
                if claim is None:  # Another process was quicker.
                    _slots.release(caller, caller)
            if claim:
                _last_start_by_caller[caller] = time.monotonic()
                return ScheduledCall(claim, caller)
    return None


def run_until_idle() -> None:
    """Runs queued calls on this thread, one after another, for as long as any may start."""
    while call := claim_next():
        call.run()


def _reserve_slot_for_next() -> tuple[str, str] | None:
    """The id and the caller of a call. Callers with the fewest running calls go first, and equals take turns."""
    oldest_by_caller = {caller: call_id for call_id, caller in read(_OLDEST_OF_EACH_CALLER)}
    for caller in _last_start_by_caller.keys() - oldest_by_caller.keys():
        del _last_start_by_caller[caller]

    def priority(caller: str) -> tuple[int, float]:
        return _slots.held_by(caller), _last_start_by_caller.get(caller, 0)

    for caller in sorted(oldest_by_caller, key=priority):
        if _slots.try_acquire(caller, caller):
            return oldest_by_caller[caller], caller
    return None
