"""Checks a condition against a tool's parameters. It reports only what the schema makes sure of."""

import difflib
from typing import Any, NamedTuple

from executor.core.errors import printable
from executor.rules.conditions import Condition
from executor.rules.syntax import LIST, MAP, Constant, Field, Has, Loop, Node, Operation, Variable
from executor.schemas.outline import Outline
from registry import jsontext

_JSON_TYPES = {"integer": "int", "number": "double", "boolean": "bool", "array": "list", "object": "map"}
_PYTHON_TYPES = {"str": "string", "float": "double", "dict": "map", "NoneType": "null"}
_NUMBERS = frozenset(("int", "double"))
_ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")
_ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "_%_")
_TEXT_TESTS = ("contains", "startsWith", "endsWith", "matches")
_TEXT_CHANGES = ("lowerAscii", "upperAscii", "trim", "substring")
_RESULT_TYPES = {
    **dict.fromkeys((*_ORDERINGS, *_TEXT_TESTS, "_==_", "_!=_", "@in", "!_"), "bool"),
    **dict.fromkeys((*_TEXT_CHANGES, "string"), "string"),
    **dict.fromkeys(("size", "int", "indexOf"), "int"),
    "double": "double",
    "timestamp": "timestamp",
    "split": "list",
    LIST: "list",
    MAP: "map",
}


class _Value(NamedTuple):
    types: frozenset[str] = frozenset()  # It is empty if the value may be anything.
    outline: Outline | None = None
    label: str = ""  # This is how the rule spells an argument, a variable or a constant.

    @property
    def described(self) -> str:
        return f"{self.label or 'a value'} ({' or '.join(sorted(self.types - {'null'})) or 'null'})"


class _Known(NamedTuple):
    """What the conditions around a part of a rule have established, by label."""

    present: frozenset[str] = frozenset()
    not_null: frozenset[str] = frozenset()

    def plus(self, other: "_Known") -> "_Known":
        return _Known(self.present | other.present, self.not_null | other.not_null)


class SchemaCheck:
    def __init__(self, condition: Condition, outline: Outline, code_defaults: dict[str, Any]) -> None:
        self.mistakes: list[str] = []
        self.unknown_arguments: list[str] = []
        self._code_defaults = code_defaults
        self._loop_depth = 0
        self._variables = {
            "arguments": _Value(frozenset(["map"]), outline, "arguments"),
            "now": _of_type("timestamp", "now"),
            **{name: _of_type("string", name) for name in ("caller", "user_id")},
            **{name: _of_type("list", name) for name in ("roles", "recent_tags")},
        }
        self._require(self._value(condition.tree, _Known()), "A condition", "bool")

    def _value(self, node: Node, known: _Known) -> _Value:
        match node:
            case Constant(value):
                return _of_type(_type_of(value), _label(node))
            case Variable(name):
                return _without_null(self._variables.get(name, _Value()), known)
            case Has(field):
                self._field(field, known.plus(_established(node, True)))
                return _of_type("bool")
            case Field():
                return _without_null(self._field(node, known), known)
            case Loop():
                return self._loop(node, known)
            case Operation("_&&_" | "_||_" as name, (left, right)):
                # In CEL either side can settle the result, even if the other one fails.
                for operand, other in ((left, right), (right, left)):
                    guarded = known.plus(_established(other, name == "_&&_"))
                    self._require(self._value(operand, guarded), name.strip("_"), "bool")
                return _of_type("bool")
            case Operation("_?_:_", (test, *branches)):
                self._require(self._value(test, known), "?", "bool")
                for branch, outcome in zip(branches, (True, False), strict=True):
                    self._value(branch, known.plus(_established(test, outcome)))
                return _Value()
        return self._operation(node, [self._value(operand, known) for operand in node.operands])

    def _field(self, node: Field, known: _Known) -> _Value:
        parent, label = self._value(node.of, known), _label(node)
        self._require(parent, f".{printable(node.name, 80)}", "map")
        outline = parent.outline
        if outline is None or not outline.parts:
            return _Value(label=label)
        if not outline.declares(node.name) and _lists_every_property(outline):
            names = list(dict.fromkeys(outline.all("properties")))
            close = difflib.get_close_matches(node.name, names, 1)
            advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(names[:20]) or 'none'}."
            self.unknown_arguments.append(label or node.name)
            self.mistakes.append(f"The tool has no {label or node.name}. {printable(advice, 500)}")
            return _Value(label=label)
        defaults = outline.defaults | (self._code_defaults if parent.label == "arguments" else {})
        is_certain = node.name in defaults or node.name in outline.all("required")
        if label and not is_certain and label not in known.present:
            self.mistakes.append(f"A call may leave out {label}. Test for it first: {_test_for(node)} && …")
        value = _described_by(outline.child(node.name), label)
        if value.types and node.name in defaults and defaults[node.name] is None:
            return value._replace(types=value.types | {"null"})
        return value

    def _loop(self, node: Loop, known: _Known) -> _Value:
        over = self._value(node.over, known)
        self._require(over, "A loop", "list", "map")
        outer = self._variables
        item = _Value(label=node.variable)
        if over.outline and over.types - {"null"} == {"list"} and not over.outline.first("prefixItems"):
            item = _described_by(over.outline.child(0), node.variable)
        self._variables = outer | {node.variable: item}
        self._loop_depth += 1
        self._value(node.step, known)
        self._loop_depth -= 1
        self._variables = outer
        match node.initial:
            case Operation():
                return _of_type("list")
        return _of_type("bool")

    def _operation(self, node: Operation, operands: list[_Value]) -> _Value:
        name = node.name
        if name in ("_==_", "_!=_"):
            self._compare(operands[0], operands[1], node.operands[1])
        elif name in _ORDERINGS:
            for operand in operands:
                self._require(operand, name.strip("_"), "int", "double", "string", "timestamp")
            self._compare(operands[0], operands[1], None)
        elif name == "@in":
            self._require(operands[1], "in", "list", "map")
            match node.operands[1]:
                case Operation("[]", items):
                    for item in items:
                        if isinstance(item, Constant):
                            self._compare(operands[0], self._value(item, _Known()), item)
        elif name in _ARITHMETIC:
            return self._arithmetic(node, *operands)
        elif name in (*_TEXT_TESTS, *_TEXT_CHANGES, "split", "indexOf"):
            self._require(operands[0], f"{name}()", "string")
        elif name == "size":
            self._require(operands[0], "size()", "string", "list", "map", "bytes")
        elif name == "!_":
            self._require(operands[0], "!", "bool")
        elif name == "_[_]" and (outline := operands[0].outline):
            match node.operands[1]:
                case Constant(int(index)) if index >= 0:
                    return _described_by(outline.child(index), _label(node))
        return _of_type(_RESULT_TYPES[name]) if name in _RESULT_TYPES else _Value()

    def _compare(self, left: _Value, right: _Value, right_node: Node | None) -> None:
        types = [each.types | _NUMBERS if each.types & _NUMBERS else each.types for each in (left, right)]
        types = [each - {"null"} for each in types]
        if all(types) and types[0].isdisjoint(types[1]):
            advice = "Convert one with int(), double(), string() or timestamp()."
            self.mistakes.append(f"It compares {left.described} with {right.described}. {advice}")
        elif left.outline and isinstance(right_node, Constant) and isinstance(right_node.value, str):
            allowed = _only_values(left.outline)
            if allowed and right_node.value not in allowed:
                choices = printable(", ".join(map(jsontext.dumps, allowed)), 300)
                self.mistakes.append(f"{left.label} is never {right.label}. It is one of {choices}.")

    def _arithmetic(self, node: Operation, left: _Value, right: _Value) -> _Value:
        sign = node.name.strip("_")
        if {left.types, right.types} == {frozenset(["int"]), frozenset(["double"])}:
            advice = "Write 2.0 for 2, or convert with double()."
            self.mistakes.append(f"{sign} cannot mix {left.described} and {right.described}. {advice}")
            return _Value()
        for operand in (left, right):
            joinable = ("string", "list", "bytes") if sign == "+" else ()
            self._require(operand, sign, "int", "double", "timestamp", *joinable)
        is_number = any(each.types and each.types <= _NUMBERS | {"timestamp"} for each in (left, right))
        # A loop's own accumulator has a name that no rule can write.
        adds_little = any(
            isinstance(each, Constant) or (isinstance(each, Variable) and not each.name[0].isalpha())
            for each in node.operands
        )
        if sign == "+" and self._loop_depth and not (is_number or adds_little):
            self.mistakes.append("Within a loop, + may only add numbers, or a constant.")
        is_plain = left.types == right.types and "timestamp" not in left.types
        return _Value(left.types if is_plain else frozenset())

    def _require(self, value: _Value, user: str, *types: str) -> None:
        if value.types and value.types.isdisjoint(types):
            self.mistakes.append(f"{user} needs {' or '.join(types)}, and not {value.described}.")
        elif "null" in value.types and value.label:
            self.mistakes.append(
                f"{value.label} may be null. Test for that first: {value.label} != null && …"
            )


def _established(node: Node, outcome: bool) -> _Known:
    """Return what is sure if this part of a condition has this outcome."""
    match node, outcome:
        case Has(field), True:
            return _Known(frozenset([_label(field)]), frozenset([_label(field)]))
        case Operation("!_", (operand,)), _:
            return _established(operand, not outcome)
        case (Operation("_&&_", (left, right)), True) | (Operation("_||_", (left, right)), False):
            return _established(left, outcome).plus(_established(right, outcome))
        case (Operation("_!=_", operands), True) | (Operation("_==_", operands), False):
            if Constant(None) in operands:
                return _Known(not_null=frozenset(map(_label, operands)))
        case Operation("_==_", (Operation("type", (operand,)), _)), True:
            return _Known(not_null=frozenset([_label(operand)]))
    return _Known()


def _label(node: Node) -> str:
    match node:
        case Variable(name):
            return name
        case Constant(value) if not isinstance(value, bytes):
            return printable(jsontext.dumps(value), 80)
        case Field(parent, name) if _label(parent):
            return _label(parent) + (f".{name}" if name.isidentifier() else f"[{jsontext.dumps(name)}]")
        case Operation("_[_]", (parent, index)) if _label(parent) and _label(index):
            return f"{_label(parent)}[{_label(index)}]"
        case Operation("size", (operand,)) if _label(operand):
            return f"size({_label(operand)})"
    return ""


def _test_for(field: Field) -> str:
    if field.name.isidentifier():
        return f"has({_label(field)})"
    return f"{jsontext.dumps(field.name)} in {_label(field.of)}"


def _of_type(name: str, label: str = "") -> _Value:
    return _Value(frozenset([name]), label=label)


def _type_of(value: Any) -> str:
    name = type(value).__name__
    return _PYTHON_TYPES.get(name, name)


def _without_null(value: _Value, known: _Known) -> _Value:
    return value._replace(types=value.types - {"null"}) if value.label in known.not_null else value


def _described_by(outline: Outline, label: str) -> _Value:
    types = {_JSON_TYPES.get(name, name) for name in outline.types}
    if "double" in types:
        types.discard("int")
    if any(not part.schema for part in outline.parts):  # One of its alternatives is anything at all.
        types = set()
    return _Value(frozenset(types), outline, label)


def _only_values(outline: Outline) -> list[Any]:
    """Return the values of an enum, or nothing if the schema allows other text too."""
    schemas = [part.schema for part in outline.parts]
    if any("enum" not in each and each.get("type", "null") != "null" for each in schemas):
        return []
    return [] if any("const" in each or not each for each in schemas) else outline.all("enum")


def _lists_every_property(outline: Outline) -> bool:
    """A schema that merely fails to forbid other names is taken to list them all, since a typo is likelier."""
    others = [part.schema.get("additionalProperties") for part in outline.parts]
    if any(each is True or isinstance(each, dict) for each in others):
        return False
    return False in others or bool(outline.all("properties"))
