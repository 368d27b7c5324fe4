"""Compares two documents as YAML, for a table that shows them side by side."""

import difflib
import itertools
from dataclasses import dataclass
from typing import Any

from administration.import_export import yamltext

_CONTEXT_LINES = 3
_MAX_UNFOLDED_LINES = 12  # A longer run of equal lines is cut down to the context at each end.
_MAX_ROWS = 1500


@dataclass(frozen=True)
class Line:
    number: int
    text: str


@dataclass(frozen=True)
class DiffRow:
    changed: bool
    old: Line | None
    new: Line | None


def side_by_side(old: dict[str, Any], new: dict[str, Any]) -> list[DiffRow | None]:
    """Returns the table's rows, in which None stands for lines that are left out. At the end, it is all the rest."""
    old_lines = yamltext.dump(old).splitlines()
    new_lines = yamltext.dump(new).splitlines()
    matcher = difflib.SequenceMatcher(None, old_lines, new_lines)
    rows: list[DiffRow | None] = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        changed = operation != "equal"
        indexes = itertools.zip_longest(range(old_start, old_end), range(new_start, new_end))
        block: list[DiffRow | None] = [
            DiffRow(changed, old=_line(old_lines, old_index), new=_line(new_lines, new_index))
            for old_index, new_index in indexes
        ]
        if not changed and old_lines != new_lines and len(block) > _MAX_UNFOLDED_LINES:
            block = [*block[:_CONTEXT_LINES], None, *block[-_CONTEXT_LINES:]]
        rows += block
    if len(rows) > _MAX_ROWS:
        return [*rows[:_MAX_ROWS], None]
    return rows


def _line(lines: list[str], index: int | None) -> Line | None:
    return None if index is None else Line(index + 1, lines[index])
