"""Lays out a call and the calls that it made as bars on one time axis."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from registry.models import CallRecord

_MIN_BAR_PERCENT = 0.5  # A narrower bar could not be seen.


@dataclass(frozen=True)
class WaterfallRow:
    call: CallRecord
    step_id: str  # It is empty unless the call is a step of a workflow.
    depth: int
    start_percent: float
    width_percent: float

    @property
    def indents(self) -> range:
        """Has one item for each level of nesting, because a template cannot loop over a number."""
        return range(self.depth)


def waterfall_rows(root: CallRecord, nested: list[CallRecord]) -> list[WaterfallRow]:
    """Returns a row for each call, with children below their parent in the order in which they started."""
    children = defaultdict(list)
    for call in sorted(nested, key=lambda call: call.started_at):
        children[call.parent_id].append(call)

    step_ids = {
        str(call_id): step_id
        for call in (root, *nested)
        for attempt in call.attempts
        if isinstance(attempt.get("steps"), dict)
        for step_id, call_id in attempt["steps"].items()
    }

    def offset_ms(call: CallRecord) -> float:
        return (call.started_at - root.started_at).total_seconds() * 1000

    total_ms = max(offset_ms(call) + (call.duration_ms or 0) for call in (root, *nested)) or 1

    def rows_from(call: CallRecord, depth: int) -> Iterator[WaterfallRow]:
        width = max(_MIN_BAR_PERCENT, (call.duration_ms or 0) / total_ms * 100)
        start = min(offset_ms(call) / total_ms * 100, 100 - width)
        yield WaterfallRow(call, step_ids.get(call.id, ""), depth, start_percent=start, width_percent=width)
        for child in children[call.id]:
            yield from rows_from(child, depth + 1)

    return list(rows_from(root, 0))
