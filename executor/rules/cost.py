"""Bounds the work of a condition's loops. Without loops, it is linear in the size of what the condition reads."""

import functools
from typing import Any, NamedTuple

from executor.rules.conditions import MAX_ITERATIONS, CannotEvaluate, Condition
from executor.rules.syntax import Operation, argument_names, walk

_MAX_CHARACTERS_READ = 50_000_000
_CHARACTERS_PER_ITEM = 50  # Comparing one item of a list takes about as long as searching this much text.


class _Size(NamedTuple):
    items: int
    characters: int


class _Repetition(NamedTuple):
    names: frozenset[str] | None  # Each step may read these arguments again. None stands for all of them.
    is_unpredictable: bool  # The sizes of the lists do not bound the number of steps.


def refuse_if_too_costly(condition: Condition, arguments: dict[str, Any], other_items: int) -> None:
    """`other_items` counts the roles and tags over which the condition could loop as well."""
    names, is_unpredictable = _repetition(condition)
    repeated = _size([value for name, value in arguments.items() if names is None or name in names])
    per_step = repeated.characters + repeated.items * _CHARACTERS_PER_ITEM
    if per_step * MAX_ITERATIONS <= _MAX_CHARACTERS_READ:
        return
    steps = MAX_ITERATIONS if is_unpredictable else _size(arguments).items + other_items
    if min(steps, MAX_ITERATIONS) * per_step > _MAX_CHARACTERS_READ:
        raise CannotEvaluate("its loops would take too long over arguments of this size")


@functools.lru_cache(maxsize=4096)
def _repetition(condition: Condition) -> _Repetition:
    if any(inner in condition.loops for loop in condition.loops for inner in walk(loop.step)):
        return _Repetition(condition.argument_names, is_unpredictable=True)
    steps = Operation("", tuple(loop.step for loop in condition.loops))
    ranges = (node for loop in condition.loops for node in walk(loop.over))
    splits_text = any(isinstance(node, Operation) and node.name == "split" for node in ranges)
    return _Repetition(argument_names(steps), is_unpredictable=splits_text)


def _size(value: Any) -> _Size:
    if isinstance(value, str):
        return _Size(0, len(value))
    if not isinstance(value, list | dict):
        return _Size(0, 0)
    parts = [_size(item) for item in (value if isinstance(value, list) else (*value, *value.values()))]
    return _Size(len(value) + sum(part.items for part in parts), sum(part.characters for part in parts))
