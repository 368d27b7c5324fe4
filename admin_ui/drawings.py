"""Where things go in a workflow's graph, a waterfall of calls, and a side-by-side diff."""

import difflib
import graphlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from administration.import_export import yamltext
from executor.kinds.step_graph import Step
from registry.models import CallRecord

_WIDTH, _HEIGHT, _ACROSS, _DOWN = 168, 46, 216, 62
_CONTEXT_LINES, _MOST_DIFF_ROWS = 3, 1500


def step_graph(steps: list[Step]) -> dict[str, Any] | None:
    """Each step stands in the column after the last one that it waits for."""
    if not steps:
        return None
    needs = {step.id: step.waits_for for step in steps}
    columns: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(needs).static_order():
        columns[name] = max((columns[other] + 1 for other in needs[name]), default=0)
    filled, places = Counter[int](), dict[tuple[str, int], tuple[int, int]]()

    def place(name: str, column: int) -> tuple[int, int]:
        """A step's own place, or in a later column a free one that its edges pass through."""
        if (name, column) not in places:
            places[name, column] = (1 + column * _ACROSS, 1 + filled[column] * _DOWN)
            filled[column] += 1
        return places[name, column]

    nodes = [{"step": step, "place": place(step.id, columns[step.id])} for step in steps]
    edges = [
        _curve([place(source, column) for column in range(columns[source], last)] + [place(target, last)])
        for target, last in columns.items()
        for source in sorted(needs[target])
    ]
    size = {
        "width": max(filled) * _ACROSS + _WIDTH + 2,
        "height": (max(filled.values()) - 1) * _DOWN + _HEIGHT + 2,
    }
    return {"nodes": nodes, "edges": edges, "node_width": _WIDTH, "node_height": _HEIGHT, **size}


def _curve(places: list[tuple[int, int]]) -> str:
    points = [(x, y + _HEIGHT // 2) for x, y in places]
    bends = "".join(
        f"H{x1 + _WIDTH}C{x1 + _WIDTH + 28} {y1} {x2 - 28} {y2} {x2 - 2} {y2}"
        for (x1, y1), (x2, y2) in itertools.pairwise(points)
    )
    return f"M{points[0][0] + _WIDTH} {points[0][1]}{bends}m-5 -4l5 4l-5 4"


def waterfall(root: CallRecord, nested: list[CallRecord]) -> list[dict[str, Any]]:
    """Each call below its parent, with its start and length as percentages of the whole."""
    children = defaultdict(list)
    for call in sorted(nested, key=lambda each: each.started_at):
        children[call.parent_id].append(call)

    def offset(call: CallRecord) -> float:
        return (call.started_at - root.started_at).total_seconds() * 1000

    whole = max(offset(call) + (call.duration_ms or 0) for call in (root, *nested)) or 1

    def rows(call: CallRecord, depth: int) -> Iterator[dict[str, Any]]:
        width = max(0.5, (call.duration_ms or 0) / whole * 100)
        yield {
            "call": call,
            "depth": range(depth),
            "x": min(offset(call) / whole * 100, 100 - width),
            "width": width,
        }
        for child in children[call.id]:
            yield from rows(child, depth + 1)

    return list(rows(root, 0))


def side_by_side(old: dict[str, Any], new: dict[str, Any]) -> list[dict[str, Any] | None]:
    """Rows of a table. None stands for lines that are left out."""
    left, right = (yamltext.dump(document).splitlines() for document in (old, new))
    rows: list[dict[str, Any] | None] = []
    for change, left_from, left_to, right_from, right_to in difflib.SequenceMatcher(
        None, left, right
    ).get_opcodes():
        pairs = itertools.zip_longest(range(left_from, left_to), range(right_from, right_to))
        some: list[dict[str, Any] | None] = [
            {"changed": change != "equal", "old": _line(left, a), "new": _line(right, b)} for a, b in pairs
        ]
        if change == "equal" and left != right and len(some) > 4 * _CONTEXT_LINES:
            some[_CONTEXT_LINES:-_CONTEXT_LINES] = [None]
        rows += some
    return rows[:_MOST_DIFF_ROWS] + [None] * (len(rows) > _MOST_DIFF_ROWS)


def _line(lines: list[str], index: int | None) -> dict[str, Any] | None:
    return None if index is None else {"number": index + 1, "text": lines[index]}
