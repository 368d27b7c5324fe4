"""The syntax tree of a CEL expression.

The library gives it only as a serialized `cel.expr.ParsedExpr`. The numbers below are the fields of that message.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Constant:
    value: bool | int | float | str | bytes | None


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Field:
    """Both `a.b` and `a["b"]`."""

    of: "Node"
    name: str


@dataclass(frozen=True)
class Has:
    """Both `has(a.b)` and `"b" in arguments`."""

    field: Field


@dataclass(frozen=True)
class Operation:
    """An operator such as `_>_`, a function, or a method, whose receiver is the first operand."""

    name: str
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Loop:
    """A macro such as `exists` or `filter`. Its step includes the operator that accumulates the result."""

    variable: str
    over: "Node"
    initial: "Node"
    step: "Node"


Node = Constant | Variable | Field | Has | Operation | Loop
ARGUMENTS = Variable("arguments")
LIST, MAP = "[]", "{}"  # These name the operations that build a list and a map.


def parse(serialized: bytes) -> Node:
    parsed_expression = _fields(_fields(serialized)[2][0])
    return _node(parsed_expression[2][0])


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Field():
            return (node.of,)
        case Has():
            return (node.field,)
        case Operation():
            return node.operands
        case Loop():
            return (node.over, node.step)
    return ()


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def argument_names(node: Node) -> frozenset[str] | None:
    """Return the arguments that an expression reads, or None if it takes them as a whole."""
    nodes = list(walk(node))
    names = [each.name for each in nodes if isinstance(each, Field) and each.of == ARGUMENTS]
    return frozenset(names) if len(names) == nodes.count(ARGUMENTS) else None


def patterns(node: Node) -> list[str]:
    """Return the regular expression of each `matches` in an expression."""
    found = []
    for each in walk(node):
        match each:
            case Operation("matches", (_, Constant(str(pattern)))):
                found.append(pattern)
    return found


def _fields(serialized: bytes) -> defaultdict[int, list[Any]]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(serialized)):
        fields[field.field_number].append(field.data)
    return fields


def _node(serialized: bytes) -> Node:
    [(kind, [content])] = [item for item in _fields(serialized).items() if item[0] != 2]
    fields = _fields(content)
    match kind:
        case 3:
            return _constant(fields)
        case 4:
            return Variable(fields[1][0].decode().lstrip("."))
        case 5:
            field = Field(_node(fields[1][0]), fields[2][0].decode())
            return Has(field) if any(fields[3]) else field
        case 6:
            return _operation(fields[2][0].decode(), tuple(map(_node, fields[1] + fields[3])))
        case 7:
            return Operation(LIST, tuple(map(_node, fields[1])))
        case 8:
            entries = map(_fields, fields[2])
            return Operation(MAP, tuple(_node(part) for entry in entries for part in entry[3] + entry[4]))
    return Loop(fields[1][0].decode(), *(_node(fields[number][0]) for number in (2, 4, 6)))


def _operation(name: str, operands: tuple[Node, ...]) -> Node:
    match name, operands:
        case "_[_]", (container, Constant(str(key))):
            return Field(container, key)
        case "@in", (Constant(str(key)), Variable("arguments")):
            return Has(Field(ARGUMENTS, key))
    return Operation(name, operands)


def _constant(fields: dict[int, list[Any]]) -> Constant:
    [(kind, [data])] = fields.items()
    match kind:
        case 1:
            return Constant(None)
        case 2:
            return Constant(bool(data))
        case 3 | 5:
            return Constant(struct.unpack("q" if kind == 3 else "d", struct.pack("Q", data))[0])
        case 6:
            return Constant(data.decode())
    return Constant(data)
