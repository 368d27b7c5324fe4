"""Evaluates conditions that only compare text, numbers and booleans, in a fraction of the CEL library's time.

It answers only where Python and CEL agree. Any other condition or value is left to the library.
"""

import operator
from collections.abc import Callable
from typing import Any

from executor.rules.facts import Facts
from executor.rules.syntax import LIST, Constant, Field, Node, Operation, Variable

Test = Callable[[Facts], bool]
_Operand = Callable[[Facts], Any]

EXACT_AS_DOUBLE = 2**53
_EQUALITIES = {"_==_": operator.eq, "_!=_": operator.ne}
_ORDERINGS = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
# These do not short-circuit, because a value that the library cannot take refuses the call wherever it is read.
_CONNECTIVES = {"_&&_": operator.and_, "_||_": operator.or_}


class NotSimple(Exception):
    """The library must evaluate the condition."""


def simple_test(tree: Node) -> Test | None:
    try:
        return _test(tree)
    except NotSimple:
        return None


def _test(node: Node) -> Test:
    match node:
        case Operation("!_", (inner,)):
            negated = _test(inner)
            return lambda facts: not negated(facts)
        case Operation(name, (left, right)) if name in _CONNECTIVES:
            connect, first, second = _CONNECTIVES[name], _test(left), _test(right)
            return lambda facts: connect(first(facts), second(facts))
        case Operation(name, (left, right)) if name in _EQUALITIES or name in _ORDERINGS:
            return _comparison(name, _operand(left), _operand(right))
        case Operation("@in", (Constant(str(role)), Variable("roles"))):
            return lambda facts: role in facts.roles
        case Operation("@in", (Constant(str(tag)), Variable("recent_tags"))):
            return lambda facts: tag in facts.tags()
        case Operation("@in", (item, Operation(name, choices))) if name == LIST and choices:
            tests = [_comparison("_==_", _operand(item), _operand(choice)) for choice in choices]
            return lambda facts: True in [test(facts) for test in tests]
    raise NotSimple


def _operand(node: Node) -> _Operand:
    match node:
        case Constant(value):
            return lambda facts: value
        case Field(Variable("arguments"), name):
            return lambda facts: facts.arguments.get(name)  # A default is left to the library, as a null is.
        case Variable("caller" | "user_id" as name):
            return operator.attrgetter(name)
    raise NotSimple


def _comparison(name: str, left: _Operand, right: _Operand) -> Test:
    is_equality = name in _EQUALITIES
    compare = (_EQUALITIES | _ORDERINGS)[name]

    def test(facts: Facts) -> bool:
        first, second = left(facts), right(facts)
        kind, other_kind = type(first), type(second)
        if kind is str:
            agree = is_equality and other_kind is str and "\0" not in first and "\0" not in second
        elif kind is bool:
            agree = is_equality and other_kind is bool
        else:
            are_numbers = (kind is int or kind is float) and (other_kind is int or other_kind is float)
            agree = are_numbers and abs(first) < EXACT_AS_DOUBLE and abs(second) < EXACT_AS_DOUBLE
        if not agree:
            raise NotSimple
        result: bool = compare(first, second)
        return result

    return test
