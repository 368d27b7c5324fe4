"""Compiles and evaluates the condition of a rule. The CEL library is imported when the first one is compiled."""

import functools
from typing import TYPE_CHECKING, Any

from executor.rules import syntax
from executor.rules.comparisons import simple_test
from executor.rules.syntax import Constant, Has, Loop, Operation, Variable

if TYPE_CHECKING:
    from cel_expr_python.cel import Env

VARIABLES = ("arguments", "caller", "roles", "user_id", "now", "recent_tags")
MAX_ITERATIONS = 10_000  # The library stops here, counting all the loops of a condition together.
_SEARCHES = ("contains", "indexOf", "lastIndexOf", "split")
# The library's own messages quote values, which may be secret, so they are only used to choose one of these.
_REASONS = {
    "Key not found": "it reads an argument or a key that this call does not have",
    "null_type": "it uses a value that is null in this call",
    "No matching overloads": "it uses a value of another type than it expects",
    "Index error": "it reads past the end of a list",
    "by zero": "it divides by zero",
    "overflow": "a number in it overflows",
    "conver": "it converts a value that does not have the expected form",
    "timezone": "it names an unknown time zone",
    "Iteration budget": f"its loops would take {MAX_ITERATIONS:,} steps or more",
}


class InvalidCondition(Exception):
    """The text is the compiler's message."""


class LibraryMissing(InvalidCondition):
    """The CEL library has no build for some systems, where `make run` leaves it out."""


class CannotEvaluate(Exception):
    """The text completes "It could not be evaluated, because". It never holds a value of the call."""


@functools.cache
def _environment() -> "Env":
    try:
        from cel_expr_python import cel
        from cel_expr_python.ext.ext_strings import ExtStrings
    except ImportError:
        raise LibraryMissing("Rules need the package cel-expr-python, which is not installed.") from None

    kind = cel.Type
    variables = {
        "arguments": kind.Map(kind.STRING, kind.DYN),
        "caller": kind.STRING,
        "roles": kind.List(kind.STRING),
        "user_id": kind.DYN,
        "now": kind.TIMESTAMP,
        "recent_tags": kind.List(kind.STRING),
    }
    return cel.NewEnv(variables=variables, extensions=[ExtStrings()])


class Condition:
    def __init__(self, text: str) -> None:
        try:
            self._program = _environment().compile(text)
            self.tree = syntax.parse(_environment().compile(text, disable_check=True).serialize())
            self.result_type = self._program.return_type().name().lower()
        except RuntimeError as error:
            raise InvalidCondition(str(error)) from None
        self.text = text
        self.simple_test = simple_test(self.tree)
        nodes = list(syntax.walk(self.tree))
        self.variables = frozenset(name for name in VARIABLES if Variable(name) in nodes)
        self.argument_names = syntax.argument_names(self.tree)
        tested = [node.field for node in nodes if isinstance(node, Has)]
        self.tested_arguments = frozenset(field.name for field in tested if field.of == syntax.ARGUMENTS)
        self.tested_fields = frozenset(field.name for field in tested if field.of != syntax.ARGUMENTS)
        self.patterns = syntax.patterns(self.tree)
        self.loops = [node for node in nodes if isinstance(node, Loop)]
        # These are the texts that it searches for, unless they are written in it.
        self.sought = [
            node.operands[1]
            for node in nodes
            if isinstance(node, Operation)
            and node.name in _SEARCHES
            and not isinstance(node.operands[1], Constant)
        ]

    def holds(self, variables: dict[str, Any]) -> bool:
        try:
            outcome = self._program.eval(data=variables)
            value = outcome.value()
        except RuntimeError as error:
            raise CannotEvaluate(_reason(str(error))) from None
        if isinstance(value, bool):
            return value
        if outcome.type().name() == "ERROR":
            raise CannotEvaluate(_reason(value))
        raise CannotEvaluate("its result is neither true nor false")


def _reason(message: str) -> str:
    known = (reason for words, reason in _REASONS.items() if words in message)
    return next(known, "one of its operations fails on the values of this call")


@functools.lru_cache(maxsize=4096)
def compile_condition(text: str) -> Condition:
    return Condition(text)
