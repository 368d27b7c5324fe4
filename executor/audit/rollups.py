"""Adds records to the tallies as they are sealed, which happens once and off the call path."""

import bisect
import itertools
import operator
import time
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

from django.db.models import Q

from executor.audit.logs import CALLS
from executor.storage.group_commit import placeholders, write
from registry.models import Tally
from registry.models.audit import NOT_ERRORS
from registry.models.traffic import ALL_TOOLS, BAND_COLUMNS, BANDS

PERIODS_KEPT = {60: 60, 3600: 24, 86400: 30}  # By span.
COUNTS = ("calls", "errors", "cached", "total_ms", *BAND_COLUMNS)
_TABLE = Tally._meta.db_table
_ADDITION = ", ".join(f"{name} = {_TABLE}.{name} + excluded.{name}" for name in COUNTS)
_facts = operator.itemgetter(
    *(
        2 + CALLS.signed.index(name)
        for name in ("started_at", "door", "outcome", "subject_id", "cached", "duration_ms")
    )
)


def _by_minute(rows: Iterable[Sequence[Any]]) -> dict[tuple[int, int | None], list[float]]:
    found: dict[tuple[int, int | None], list[float]] = {}
    for started_at, door, outcome, subject, cached, duration in map(_facts, rows):
        if door not in ("console", "test") and outcome != "dry_run":
            key = int(started_at.replace(tzinfo=UTC).timestamp()) // 60 * 60, subject
            counts = found.get(key) or found.setdefault(key, [0] * len(COUNTS))
            counts[0] += 1
            counts[1] += outcome not in NOT_ERRORS
            counts[2] += cached
            if duration is not None:
                counts[3] += duration
                counts[4 + bisect.bisect_left(BANDS, duration, hi=len(BANDS) - 1)] += 1
    return found


def add(rows: Iterable[Sequence[Any]]) -> None:
    sums: dict[tuple[int, int, int], list[float]] = {}
    now = time.time()
    for (minute, tool), counts in _by_minute(rows).items():
        for (span, kept), subject in itertools.product(PERIODS_KEPT.items(), {ALL_TOOLS, tool or ALL_TOOLS}):
            if minute > now - span * (kept + 1):
                key = span, subject, minute // span * span
                sums[key] = list(map(operator.add, sums[key], counts)) if key in sums else counts
    ordered = iter(sorted(sums.items()))  # One order everywhere, so no deadlock.
    while some := list(itertools.islice(ordered, 500)):
        write(
            f"INSERT INTO {_TABLE} (span, subject, start, {', '.join(COUNTS)}) "
            f"VALUES {', '.join([placeholders(3 + len(COUNTS))] * len(some))} "
            f"ON CONFLICT (span, subject, start) DO UPDATE SET {_ADDITION}",
            *(value for key, counts in some for value in (*key, *counts)),
        )


def delete_old_tallies() -> None:
    now = time.time()
    old = [Q(span=span, start__lt=now - span * (kept + 1)) for span, kept in PERIODS_KEPT.items()]
    Tally.objects.filter(Q(*old, _connector=Q.OR)).delete()
