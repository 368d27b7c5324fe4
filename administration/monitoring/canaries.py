"""Compares a canary's two versions, and rolls back one that fails clearly more often."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from django.db.models import Sum

from administration.actions.canaries import roll_back_failed
from administration.monitoring.traffic import percentile
from administration.publishing.sequential_test import (
    MIN_OLD_CALLS,
    MIN_OTHER_CALLS,
    WINDOW_CALLS,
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

_Part = tuple[str, int | None]  # A caller, and one group of its users or all of them.

_unjudged: set[int] = set()


class _Tally(NamedTuple):
    """`Canary.before_window` holds a list of these."""

    is_new: bool
    caller: str
    user_group: int
    calls: int
    failures: int


class _Sides(NamedTuple):
    new: Counts = Counts()
    old: Counts = Counts()

    def plus(self, tally: _Tally, sign: int) -> "_Sides":
        counts = Counts(sign * tally.calls, sign * tally.failures)
        return _Sides(self.new + counts, self.old) if tally.is_new else _Sides(self.new, self.old + counts)


class _Runs:
    """The counts of both versions: in all, for each caller, and for each group of a caller's users."""

    def __init__(self, tallies: Iterable[_Tally], less: Iterable[_Tally] = ()) -> None:
        self.total = _Sides()
        self.parts = defaultdict[_Part, _Sides](_Sides)
        for sign, rows in ((1, tallies), (-1, less)):
            for tally in rows:
                self.total = self.total.plus(tally, sign)
                for part in ((tally.caller, None), (tally.caller, tally.user_group)):
                    self.parts[part] = self.parts[part].plus(tally, sign)

    def without(self, part: _Part) -> _Sides:
        """It is left out on both sides, since it can also make the old version look better than it is."""
        return _Sides(self.total.new - self.parts[part].new, self.total.old - self.parts[part].old)


class _Judgement(NamedTuple):
    verdict: Verdict
    counts: _Sides  # Those that show the canary to be worse, or else those of the present window.
    is_of_window: bool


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
        verdict=_judge(canary, _tallies(canary)).verdict,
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


def _tallies(canary: Canary) -> list[_Tally]:
    groups = canary.tallies.values_list("is_new", "caller", "user_group")
    return [
        _Tally(is_new, caller, user_group, int(calls), int(failures))
        for is_new, caller, user_group, calls, failures in groups.annotate(Sum("calls"), Sum("failures"))
    ]


def _judge(canary: Canary, tallies: list[_Tally]) -> _Judgement:
    earlier = _earlier_counts(canary)
    whole = _Runs(tallies)
    latest = _Runs(tallies, less=map(_Tally._make, canary.before_window or ()))
    verdict: Verdict = "not_worse"
    for runs, window in ((whole, 0), (latest, canary.window)):
        if not fails_clearly_more(runs.total.new, runs.total.old, earlier, window):
            continue
        if not any(others_object(*_others(part, runs, whole), earlier) for part in whole.parts):
            return _Judgement("worse", runs.total, is_of_window=runs is latest)
        verdict = "one_caller"
    return _Judgement(verdict, latest.total, is_of_window=True)


def _others(part: _Part, runs: _Runs, whole: _Runs) -> _Sides:
    """One busy caller can fill a window. The others then speak with all their runs."""
    others = runs.without(part)
    return others if others.new.calls >= MIN_OTHER_CALLS else whole.without(part)


def judge_canaries() -> None:
    """Judges those whose calls this process has run since the last time, so without a canary it asks nothing."""
    _unjudged.update(store_counts())
    for canary_id in list(_unjudged):
        if canary := Canary.objects.filter(pk=canary_id, ended_at=None).first():
            tallies = _tallies(canary)
            judgement = _judge(canary, tallies)
            if judgement.verdict == "worse":
                roll_back_failed(canary, _reason(canary, judgement), compare(canary).document())
            elif judgement.counts.new.calls >= WINDOW_CALLS:
                # Of several processes that find the window full, only the first begins the next.
                running = Canary.objects.filter(pk=canary_id, ended_at=None, window=canary.window)
                running.update(window=canary.window + 1, before_window=tallies)
        _unjudged.discard(canary_id)


def _reason(canary: Canary, judgement: _Judgement) -> str:
    new, old = judgement.counts
    its_last, meanwhile = ("its last ", " in that time") if judgement.is_of_window else ("", "")
    baseline = f"version {canary.baseline.number}"
    reason = f"Version {canary.version.number} failed {new.failures:,} of {its_last}{new.calls:,} calls, "
    reason += f"and {baseline} failed {old.failures:,} of {old.calls:,}{meanwhile}."
    if old.calls < MIN_OLD_CALLS:
        rate = assumed_rate(_earlier_counts(canary))
        reason += f" With so few calls, {baseline} was taken to fail {rate:.1%} of the time."
    return reason
