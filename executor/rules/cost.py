"""Bounds the work of a condition's loops, searches and patterns. The rest is linear in the size of what it reads."""

import functools
from typing import Any, NamedTuple

from executor.rules.conditions import MAX_ITERATIONS, CannotEvaluate, Condition
from executor.rules.syntax import Operation, Variable, argument_names, patterns, walk
from executor.schemas.re2_patterns import compile_pattern

_MAX_CHARACTERS_READ = 50_000_000
_MAX_COMPARISONS = 5_000_000_000  # A search may compare each character of one text with each of the other.
_MAX_PATTERN_WORK = 250_000_000  # This counts instructions times characters, and is about a second at worst.
_CHARACTERS_PER_COMPILATION = 200  # Compiling an instruction takes as long as running it on this much text.
_CHARACTERS_PER_ITEM = 50  # Comparing one item of a list takes about as long as searching this much text.


class _Size(NamedTuple):
    items: int
    characters: int


class _Repetition(NamedTuple):
    names: frozenset[str] | None  # Each step may read these arguments again. None stands for all of them.
    is_unpredictable: bool  # The sizes of the lists do not bound the number of steps.


def refuse_if_too_costly(condition: Condition, arguments: dict[str, Any], other_items: int) -> None:
    """`other_items` counts the roles and tags over which the condition could loop as well."""
    if condition.sought and _comparisons(condition, arguments) > _MAX_COMPARISONS:
        raise CannotEvaluate("it would take too long to search one text of this size for another")
    if condition.patterns:
        _refuse_costly_patterns(condition, arguments, other_items)
    if not condition.loops:
        return
    repeated = _read_at_each_step(condition, arguments)
    per_step = repeated.characters + repeated.items * _CHARACTERS_PER_ITEM
    if per_step * MAX_ITERATIONS <= _MAX_CHARACTERS_READ:
        return
    if _steps(condition, arguments, other_items) * per_step > _MAX_CHARACTERS_READ:
        raise CannotEvaluate("its loops would take too long over arguments of this size")


def _read_at_each_step(condition: Condition, arguments: dict[str, Any]) -> _Size:
    names = _repetition(condition).names
    return _size([value for name, value in arguments.items() if names is None or name in names])


def _steps(condition: Condition, arguments: dict[str, Any], other_items: int) -> int:
    if _repetition(condition).is_unpredictable:
        return MAX_ITERATIONS
    return min(_size(arguments).items + other_items, MAX_ITERATIONS)


def _refuse_costly_patterns(condition: Condition, arguments: dict[str, Any], other_items: int) -> None:
    """The library compiles a pattern again at each step, and may run each instruction at each character."""
    characters = _size(arguments).characters
    try:
        work = _instructions(condition.patterns) * characters
        in_loops = _instructions([pattern for loop in condition.loops for pattern in patterns(loop.step)])
    except ValueError:
        raise CannotEvaluate("its pattern cannot be compiled on this server") from None
    if in_loops:
        repeated = _read_at_each_step(condition, arguments)
        steps = _steps(condition, arguments, other_items)
        if _repetition(condition).is_unpredictable:  # Few arguments still make few steps.
            items = _size(arguments).items + other_items + characters * condition.text.count("split")
            steps = min(steps, (items + 1) ** len(condition.loops))
        work += in_loops * steps * (_CHARACTERS_PER_COMPILATION + repeated.characters)
    if work > _MAX_PATTERN_WORK:
        raise CannotEvaluate("its patterns would take too long over arguments of this size")


def _instructions(expressions: list[str]) -> int:
    return sum(compile_pattern(pattern).programsize for pattern in expressions)


def _comparisons(condition: Condition, arguments: dict[str, Any]) -> int:
    searched = _size(arguments).characters
    if searched**2 <= _MAX_COMPARISONS:
        return 0
    sought = Operation("", tuple(condition.sought))
    if any(Variable(loop.variable) in walk(sought) for loop in condition.loops):
        sought = Operation("", (sought, *(loop.over for loop in condition.loops)))
    names = argument_names(sought)
    return (
        searched * _size([arguments.get(name) for name in (arguments if names is None else names)]).characters
    )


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
