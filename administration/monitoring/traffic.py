"""Calls, errors, cache hits and latency over time, read from the `Tally` rows.

A `tools` argument of None means all tools, which have tallies of their own.
"""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict

from django.db.models import Q, QuerySet, Sum

from executor.audit.rollups import PERIODS_KEPT
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Tally, Tool
from registry.models.traffic import ALL_TOOLS, BAND_COLUMNS, BANDS

# Counts reveal no values, so a tool's managers see them as well as its auditors.
PERMISSIONS = ("read_audit", *TOOL_PERMISSIONS)


class Period(NamedTuple):
    """The stretch of time that a chart covers, divided into equal buckets."""

    title: str
    bucket_seconds: int

    def bucket_starts(self) -> range:
        """Return the Unix time at which each bucket starts. The last one is still being filled."""
        step = self.bucket_seconds
        last = int(time.time()) // step * step
        first = last - (PERIODS_KEPT[step] - 1) * step
        return range(first, last + 1, step)

    @property
    def since(self) -> datetime:
        return datetime.fromtimestamp(self.bucket_starts()[0], UTC)

    def tallies(self) -> QuerySet[Tally]:
        return Tally.objects.filter(span=self.bucket_seconds, start__gte=self.bucket_starts()[0])


PERIODS = {
    "hour": Period("Last hour", 60),
    "day": Period("24 hours", 3600),
    "month": Period("30 days", 86400),
}


_SUMMED_COLUMNS = ("calls", "errors", "cached", *BAND_COLUMNS)


@dataclass(frozen=True)
class Summary:
    """The calls of one bucket or one whole period. The percentiles are in milliseconds."""

    calls: int
    errors: int
    cached: int
    p50: float | None
    p95: float | None

    @classmethod
    def from_counts(cls, counts: Counter[str]) -> "Summary":
        bands = [counts[column] for column in BAND_COLUMNS]
        return cls(
            calls=counts["calls"],
            errors=counts["errors"],
            cached=counts["cached"],
            p50=percentile(bands, 0.5),
            p95=percentile(bands, 0.95),
        )


class Charts(TypedDict):
    total: Summary
    series: dict[str, Any]  # The JSON that the browser draws the charts from.


class _ToolTotals(NamedTuple):
    tool_id: int
    calls: int
    errors: int
    total_ms: float

    @property
    def mean_ms(self) -> float:
        return self.total_ms / self.calls


@dataclass(frozen=True)
class RankedTool:
    tool: Tool
    calls: int
    errors: int
    mean_ms: float


class WorstTools(NamedTuple):
    failing: list[RankedTool]
    slow: list[RankedTool]
    errors: int  # These are of all the tools, and not only of those that are listed.


@dataclass
class DayOfTraffic:
    hours: list[int]  # The number of calls in each hour, oldest first.
    calls: int = 0
    errors: int = 0


def monitored_tools(reader: Identity) -> QuerySet[Tool] | None:
    """Return the tools whose traffic the reader may see, or None if that is all of them."""
    if any(reader.may_everywhere(permission) for permission in PERMISSIONS):
        return None
    return Tool.objects.covered_by(reader, *PERMISSIONS)


def percentile(bands: Sequence[int], share: float) -> float | None:
    """Estimate a percentile from the number of calls in each latency band, or return None if there are none.

    The calls are taken to be spread evenly within their band.
    """
    rank = sum(bands) * share
    for low, high, count in zip((0, *BANDS), BANDS, bands, strict=False):
        if count and rank <= count:
            # The last band runs up to an hour, which would make its estimate far too high.
            likely_high = min(high, 3 * low + 1)
            return round(low + (likely_high - low) * rank / count, 1)
        rank -= count
    return None


def over_time(period: Period, tools: QuerySet[Tool] | None) -> Charts:
    """Return the figures of these tools together, for the whole period and for each bucket."""
    tallies = period.tallies().filter(
        Q(subject=ALL_TOOLS) if tools is None else Q(subject__in=tools.values("pk"))
    )
    rows = tallies.values_list("start").annotate(*(Sum(column) for column in _SUMMED_COLUMNS))
    buckets: defaultdict[int, Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for start, *sums in rows:
        # PostgreSQL returns the sum of big integers as a Decimal.
        counts = {column: int(value) for column, value in zip(_SUMMED_COLUMNS, sums, strict=True)}
        buckets[start].update(counts)
        total.update(counts)
    starts = list(period.bucket_starts())
    points = [Summary.from_counts(buckets[start]) for start in starts]
    series = {
        "starts": starts,
        "span": period.bucket_seconds,
        "calls": [point.calls for point in points],
        "errors": [point.errors for point in points],
        "cached": [point.cached for point in points],
        "p50": [point.p50 for point in points],
        "p95": [point.p95 for point in points],
    }
    return Charts(total=Summary.from_counts(total), series=series)


def worst_tools(period: Period, tools: QuerySet[Tool] | None, limit: int = 6) -> WorstTools:
    """Return the tools with the most errors, and those that are slowest on average."""
    tallies = period.tallies().filter(
        ~Q(subject=ALL_TOOLS) if tools is None else Q(subject__in=tools.values("pk"))
    )
    rows = tallies.values_list("subject").annotate(Sum("calls"), Sum("errors"), Sum("total_ms"))
    totals = [_ToolTotals(*row) for row in rows]
    failing = heapq.nlargest(limit, (tool for tool in totals if tool.errors), key=lambda tool: tool.errors)
    slow = heapq.nlargest(limit, totals, key=lambda tool: tool.mean_ms)
    ranked_ids = [tool.tool_id for tool in failing + slow]
    stored = Tool.objects.select_related("owner").in_bulk(ranked_ids)

    def ranked(listed: list[_ToolTotals]) -> list[RankedTool]:
        return [RankedTool(stored[each.tool_id], each.calls, each.errors, each.mean_ms) for each in listed]

    return WorstTools(ranked(failing), ranked(slow), errors=sum(tool.errors for tool in totals))


def last_day_of(tool_ids: list[int]) -> dict[int, DayOfTraffic]:
    """Return each tool's traffic of the last 24 hours, by the tool's id."""
    starts = PERIODS["day"].bucket_starts()
    days = {tool_id: DayOfTraffic(hours=[0] * len(starts)) for tool_id in tool_ids}
    rows = Tally.objects.filter(span=starts.step, start__range=(starts[0], starts[-1]), subject__in=tool_ids)
    for tool_id, start, calls, errors in rows.values_list("subject", "start", "calls", "errors"):
        day = days[tool_id]
        day.calls += calls
        day.errors += errors
        day.hours[starts.index(start)] = calls
    return days
