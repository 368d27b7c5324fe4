"""Calls, errors, cache hits and latency over time, read from the tallies."""

import heapq
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet, Sum

from executor.audit.rollups import COUNTS, PERIODS_KEPT
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Tally, Tool
from registry.models.traffic import ALL_TOOLS, BAND_COLUMNS, BANDS

# Counts reveal no values, so a tool's managers see them as well as its auditors.
PERMISSIONS = ("read_audit", *TOOL_PERMISSIONS)


class Period(NamedTuple):
    title: str
    span: int

    def starts(self) -> range:
        last = int(time.time()) // self.span * self.span
        return range(last - (PERIODS_KEPT[self.span] - 1) * self.span, last + 1, self.span)

    @property
    def since(self) -> datetime:
        return datetime.fromtimestamp(self.starts()[0], UTC)

    def tallies(self) -> QuerySet[Tally]:
        return Tally.objects.filter(span=self.span, start__gte=self.starts()[0])


PERIODS = {
    "hour": Period("Last hour", 60),
    "day": Period("24 hours", 3600),
    "month": Period("30 days", 86400),
}


def monitored_tools(reader: Identity) -> QuerySet[Tool] | None:
    """None stands for all of them."""
    return (
        None
        if any(map(reader.may_everywhere, PERMISSIONS))
        else Tool.objects.covered_by(reader, *PERMISSIONS)
    )


def _percentile(bands: Sequence[int], share: float) -> float | None:
    """An estimate, which takes the calls to be spread evenly within their band."""
    wanted = sum(bands) * share
    for low, high, count in zip((0, *BANDS), BANDS, bands, strict=False):
        if count and wanted <= count:
            return round(low + (min(high, 3 * low + 1) - low) * wanted / count, 1)
        wanted -= count
    return None


def _figures(counts: Sequence[Any]) -> dict[str, Any]:
    calls, errors, cached, bands = (
        *map(int, counts[:3]),
        [int(count) for count in counts[-len(BAND_COLUMNS) :]],
    )
    latency = {"p50": _percentile(bands, 0.5), "p95": _percentile(bands, 0.95)}
    return {"calls": calls, "errors": errors, "cached": cached, **latency}


def over_time(period: Period, tools: QuerySet[Tool] | None) -> dict[str, Any]:
    rows = period.tallies().filter(
        Q(subject=ALL_TOOLS) if tools is None else Q(subject__in=tools.values("pk"))
    )
    found = {
        start: counts
        for start, *counts in rows.values_list("start").annotate(*(Sum(name) for name in COUNTS))
    }
    nothing = [0] * len(COUNTS)
    points = {start: _figures(found.get(start, nothing)) for start in period.starts()}
    total = _figures([sum(column) for column in zip(nothing, *found.values(), strict=True)])
    series = {name: [point[name] for point in points.values()] for name in total}
    return {"total": total, "series": {"starts": list(points), "span": period.span, **series}}


def worst_tools(
    period: Period, tools: QuerySet[Tool] | None, most: int = 6
) -> dict[str, list[dict[str, Any]]]:
    """Those with most errors, and those that are slowest on average."""
    rows = period.tallies().filter(
        ~Q(subject=ALL_TOOLS) if tools is None else Q(subject__in=tools.values("pk"))
    )
    totals = list(rows.values_list("subject").annotate(Sum("calls"), Sum("errors"), Sum("total_ms")))
    chosen = {
        "failing": heapq.nlargest(most, (row for row in totals if row[2]), key=lambda row: row[2]),
        "slow": heapq.nlargest(most, totals, key=lambda row: row[3] / row[1]),
    }
    names = dict(
        Tool.objects.filter(pk__in=[row[0] for each in chosen.values() for row in each]).values_list(
            "pk", "name"
        )
    )
    return {
        trouble: [
            {"name": names[pk], "calls": calls, "errors": errors, "mean_ms": ms / calls}
            for pk, calls, errors, ms in each
        ]
        for trouble, each in chosen.items()
    }


def last_day_of(tool_ids: list[int]) -> dict[int, dict[str, Any]]:
    starts = PERIODS["day"].starts()
    found: dict[int, dict[str, Any]] = {
        pk: {"calls": 0, "errors": 0, "hours": [0] * len(starts)} for pk in tool_ids
    }
    rows = Tally.objects.filter(span=starts.step, start__range=(starts[0], starts[-1]), subject__in=tool_ids)
    for pk, start, calls, errors in rows.values_list("subject", "start", "calls", "errors"):
        found[pk]["calls"] += calls
        found[pk]["errors"] += errors
        found[pk]["hours"][starts.index(start)] = calls
    return found
