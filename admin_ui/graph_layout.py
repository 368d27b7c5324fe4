"""Lays out a workflow's steps as an SVG graph, which reads from left to right."""

import graphlib
import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from executor.kinds.step_graph import Step
from registry.names import TOOL_NAME

# All sizes are in pixels.
_NODE_WIDTH = 168
_NODE_HEIGHT = 46
_COLUMN_SPACING = 216
_ROW_SPACING = 62
_MARGIN = 1
_BEND = 28  # An edge's control points are this far from the nodes that it joins.
_ARROWHEAD = "m-5 -4l5 4l-5 4"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Node:
    step: Step
    corner: Point  # This is the top left corner.


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    edges: list[str]  # Each edge is the `d` attribute of an SVG path.
    width: int
    height: int
    node_width: int = _NODE_WIDTH
    node_height: int = _NODE_HEIGHT

    @property
    def tools(self) -> list[str]:
        return [node.step.tool for node in self.nodes if TOOL_NAME.fullmatch(node.step.tool)]


class _Grid:
    """Hands out the cells of each column from the top down."""

    def __init__(self) -> None:
        self.rows_in_column = Counter[int]()
        self._cells: dict[tuple[str, int], Point] = {}

    def cell(self, step_id: str, column: int) -> Point:
        """Returns a step's own cell or, in a later column, the empty cell that its edges pass through."""
        if (step_id, column) not in self._cells:
            self._cells[step_id, column] = Point(
                x=_MARGIN + column * _COLUMN_SPACING, y=_MARGIN + self.rows_in_column[column] * _ROW_SPACING
            )
            self.rows_in_column[column] += 1
        return self._cells[step_id, column]


def lay_out_steps(steps: list[Step]) -> Graph | None:
    """Puts each step in the column after the last step that it waits for. Returns None if there are no steps."""
    if not steps:
        return None
    waits_for = {step.id: step.waits_for for step in steps}
    columns: dict[str, int] = {}
    for step_id in graphlib.TopologicalSorter(waits_for).static_order():
        columns[step_id] = max((columns[earlier] + 1 for earlier in waits_for[step_id]), default=0)

    grid = _Grid()
    nodes = [Node(step, grid.cell(step.id, columns[step.id])) for step in steps]
    edges = []
    for target, target_column in columns.items():
        for source in sorted(waits_for[target]):
            route = [grid.cell(source, column) for column in range(columns[source], target_column)]
            edges.append(_arrow_through([*route, grid.cell(target, target_column)]))

    last_column = max(grid.rows_in_column)
    last_row = max(grid.rows_in_column.values()) - 1
    return Graph(
        nodes,
        edges,
        width=last_column * _COLUMN_SPACING + _NODE_WIDTH + 2 * _MARGIN,
        height=last_row * _ROW_SPACING + _NODE_HEIGHT + 2 * _MARGIN,
    )


def _arrow_through(cells: list[Point]) -> str:
    """Returns an SVG path from the right side of the first cell to the left side of the last."""
    left_sides = [Point(cell.x, cell.y + _NODE_HEIGHT // 2) for cell in cells]
    path = f"M{left_sides[0].x + _NODE_WIDTH} {left_sides[0].y}"
    for start, end in itertools.pairwise(left_sides):
        right_side = start.x + _NODE_WIDTH
        path += f"H{right_side}C{right_side + _BEND} {start.y} {end.x - _BEND} {end.y} {end.x - 2} {end.y}"
    return path + _ARROWHEAD
