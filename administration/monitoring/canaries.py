"""Compares a canary's two versions, and rolls back one that fails clearly more often."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Literal

from django.db.models import Sum

from administration.actions.canaries import roll_back_failed
from administration.monitoring.traffic import percentile
from administration.publishing.sequential_test import (
    MIN_OLD_CALLS,
    Counts,
    assumed_rate,
    fails_clearly_more,
    others_object,
)
from executor.audit.canary_counts import store_counts
from registry.models import Canary, Tool, ToolVersion
from registry.models.traffic import BANDS

# With `one_caller` the new version fails clearly more often, but for one caller or user alone.
Verdict = Literal["not_worse", "one_caller", "worse"]

_unjudged: set[int] = set()


@dataclass(frozen=True)
class VersionFigures:
    version: int
    calls: int
    failures: int
    p50_ms: float | None
    p95_ms: float | None


@dataclass(frozen=True)
class Comparison:
    canary: Canary
    old: VersionFigures
    new: VersionFigures
    verdict: Verdict

    def document(self) -> dict[str, Any]:
        canary = self.canary
        return canary.document() | {
            "state": canary.ending or "running",
            "started_by": canary.started_by,
            "ended_at": canary.ended_at and canary.ended_at.isoformat(),
            "reason": canary.reason or None,
            "verdict": self.verdict,
            "old": asdict(self.old),
            "new": asdict(self.new),
        }


def latest_canary(tool: Tool) -> Canary | None:
    return tool.canary or Canary.objects.filter(version__tool=tool).order_by("pk").last()


def compare(canary: Canary) -> Comparison:
    return Comparison(
        canary,
        old=_figures(canary, canary.baseline, is_new=False),
        new=_figures(canary, canary.version, is_new=True),
        verdict=_verdict(canary),
    )


def _figures(canary: Canary, version: ToolVersion, *, is_new: bool) -> VersionFigures:
    rows = canary.tallies.filter(is_new=is_new).values_list("band").annotate(Sum("calls"), Sum("failures"))
    bands = [0] * len(BANDS)
    failures = 0
    for band, calls_in_band, failures_in_band in rows:
        bands[band] = int(calls_in_band)
        failures += int(failures_in_band)
    return VersionFigures(
        version.number, sum(bands), failures, percentile(bands, 0.5), percentile(bands, 0.95)
    )


def _earlier_counts(canary: Canary) -> Counts:
    return Counts(canary.earlier_calls, canary.earlier_failures)


def _verdict(canary: Canary) -> Verdict:
    # Each of these has the counts of every caller, and of every group of a caller's users.
    new_parts = defaultdict[tuple[str, int | None], Counts](Counts)
    old_parts = defaultdict[tuple[str, int | None], Counts](Counts)
    rows = canary.tallies.values_list("is_new", "caller", "user_group").annotate(
        Sum("calls"), Sum("failures")
    )
    for is_new, caller, user_group, calls, failures in rows:
        for part in ((caller, None), (caller, user_group)):
            (new_parts if is_new else old_parts)[part] += Counts(int(calls), int(failures))
    new, old = (
        sum((counts for (_, user_group), counts in parts.items() if user_group is None), Counts())
        for parts in (new_parts, old_parts)
    )
    earlier = _earlier_counts(canary)
    if not fails_clearly_more(new, old, earlier):
        return "not_worse"
    # A caller is left out on both sides, since it can also make the old version look better than it is.
    for part in new_parts.keys() | old_parts.keys():
        if others_object(new - new_parts[part], old - old_parts[part], earlier):
            return "one_caller"
    return "worse"


def judge_canaries() -> None:
    """Judges those whose calls this process has run since the last time, so without a canary it asks nothing."""
    _unjudged.update(store_counts())
    for canary_id in list(_unjudged):
        canary = Canary.objects.filter(pk=canary_id, ended_at=None).first()
        if canary and _verdict(canary) == "worse":
            comparison = compare(canary)
            roll_back_failed(canary, _reason(comparison), comparison.document())
        _unjudged.discard(canary_id)


def _reason(comparison: Comparison) -> str:
    old, new = comparison.old, comparison.new
    reason = f"Version {new.version} failed {new.failures:,} of {new.calls:,} calls, "
    reason += f"and version {old.version} failed {old.failures:,} of {old.calls:,}."
    if old.calls < MIN_OLD_CALLS:
        rate = assumed_rate(_earlier_counts(comparison.canary))
        reason += f" With so few calls, version {old.version} was taken to fail {rate:.1%} of the time."
    return reason
