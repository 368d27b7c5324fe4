"""Which rate limits a call counts against."""

from executor.call.request import Call
from executor.call.state import Admission
from executor.catalog.entries import CatalogEntry
from executor.core.config import config
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate

# Dry runs do not spend a tool's limit. They have this one only so that they cannot flood the log.
_DRY_RUN_RATE = Rate(600, "minute")


def count_call(call: Call, entry: CatalogEntry, admission: Admission) -> None:
    """Raises `rate_limited` if a limit is spent. An editor's trial and a skipped step are not counted."""
    if call.trial or (call.refusal and call.refusal.code == "skipped"):
        return
    limits = entry.limits(call.identity)
    if not limits:
        return
    if call.dry_run:
        redis_key = f"dry-runs:{call.identity.unique_scope}"
        dry_runs = Limit(f"dry-runs:{call.identity.scope}", _DRY_RUN_RATE, redis_key=redis_key)
        allowance = rate_limits.admit([dry_runs])
        if not allowance.admitted:
            raise allowance.refusal("A dry run")
    else:
        admission.rate_limit = rate_limits.admit(limits)
        if not admission.rate_limit.admitted:
            raise admission.rate_limit.refusal(call.tool)


def count_program(call: Call) -> None:
    """Each program starts a worker, and its record holds all of its code, so programs always have a limit."""
    rate = Rate(config.max_programs_per_minute, "minute")
    limit = Limit(f"programs:{call.identity.scope}", rate, redis_key=f"programs:{call.identity.unique_scope}")
    allowance = rate_limits.admit([limit])
    if not allowance.admitted:
        raise allowance.refusal(call.tool)
