"""Sums calls by minute, hour and day into `Tally` rows, from which the traffic charts are drawn.

Records are added as they are sealed, because that happens exactly once and while no call waits.
"""

import bisect
import itertools
import operator
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC
from typing import NamedTuple

from executor.audit.logs import CallRow
from executor.storage.group_commit import placeholders, write
from registry.models import Tally
from registry.models.audit import is_failure, is_traffic
from registry.models.traffic import ALL_TOOLS, BAND_COLUMNS, BANDS

PERIODS_KEPT = {60: 60, 3600: 24, 86400: 30}  # For each span in seconds, how many periods are kept.
COUNTS = ("calls", "errors", "cached", "total_ms", *BAND_COLUMNS)

_TABLE = Tally._meta.db_table
_ADD_COUNTS = ", ".join(f"{name} = {_TABLE}.{name} + excluded.{name}" for name in COUNTS)
_TALLIES_PER_STATEMENT = 500


class _TallyKey(NamedTuple):
    span: int
    subject: int
    start: int


@dataclass(slots=True)
class _Counts:
    calls: int = 0
    errors: int = 0
    cached: int = 0
    total_ms: float = 0
    bands: list[int] = field(default_factory=lambda: [0] * len(BANDS))

    def add_call(self, row: CallRow) -> None:
        self.calls += 1
        if is_failure(row.outcome):
            self.errors += 1
        if row.cached:
            self.cached += 1
        if row.duration_ms is not None:
            self.total_ms += row.duration_ms
            # The last band also takes every call that is slower than its bound.
            self.bands[bisect.bisect_left(BANDS, row.duration_ms, hi=len(BANDS) - 1)] += 1

    def columns(self) -> list[float]:
        """Return the values in the order of `COUNTS`."""
        return [self.calls, self.errors, self.cached, self.total_ms, *self.bands]


def add(rows: Iterable[CallRow], instead_of: Iterable[CallRow]) -> None:
    """Count these calls in the tallies of their own tool and in those of all tools.

    `instead_of` has the records that were counted before, and that some of these supersede.
    """
    sums: dict[_TallyKey, list[float]] = {}
    now = time.time()
    superseded = _count_by_minute_and_tool(instead_of)
    for (minute, tool_id), counts in _count_by_minute_and_tool(rows).items():
        columns = counts.columns()
        if taken_back := superseded.get((minute, tool_id)):
            columns = list(map(operator.sub, columns, taken_back.columns()))
        for span, subject in itertools.product(PERIODS_KEPT, {ALL_TOOLS, tool_id or ALL_TOOLS}):
            if minute > _kept_since(span, now):
                key = _TallyKey(span, subject, start=minute // span * span)
                sums[key] = list(map(operator.add, sums[key], columns)) if key in sums else columns
    # Every process locks the rows in the same order, so that two cannot deadlock.
    remaining = iter(sorted(sums.items()))
    row_placeholders = placeholders(len(_TallyKey._fields) + len(COUNTS))
    while tallies := list(itertools.islice(remaining, _TALLIES_PER_STATEMENT)):
        write(
            f"INSERT INTO {_TABLE} (span, subject, start, {', '.join(COUNTS)}) "
            f"VALUES {', '.join([row_placeholders] * len(tallies))} "
            f"ON CONFLICT (span, subject, start) DO UPDATE SET {_ADD_COUNTS}",
            *(value for key, columns in tallies for value in (*key, *columns)),
        )


def _count_by_minute_and_tool(rows: Iterable[CallRow]) -> dict[tuple[int, int | None], _Counts]:
    counts: defaultdict[tuple[int, int | None], _Counts] = defaultdict(_Counts)
    for row in rows:
        if is_traffic(row.door, row.outcome, str(row.error)):
            minute = int(row.started_at.replace(tzinfo=UTC).timestamp()) // 60 * 60
            counts[minute, row.subject_id].add_call(row)
    return counts


def _kept_since(span: int, now: float) -> float:
    return now - span * (PERIODS_KEPT[span] + 1)


def delete_old_tallies() -> None:
    now = time.time()
    old = Tally.objects.none()
    for span in PERIODS_KEPT:
        old |= Tally.objects.filter(span=span, start__lt=_kept_since(span, now))
    old.delete()
