"""Writes the parameters of one tool as a self-contained schema that is small enough for a model to read.

A schema that is too large loses its examples and longer descriptions, and then its remotest parts. A part that is
cut accepts any value of its type, so a call that fits the document always fits the tool.
"""

import heapq
import itertools
import re
from collections import Counter
from typing import Any, NamedTuple

from administration.import_export.openapi.schemas import DocumentSchemas, Node, Use
from executor.schemas.subschemas import LIST_KEYWORDS, map_subschemas
from registry import jsontext

MAX_CHARACTERS = 16_000
CUT_MARK = "(Schema cut.)"
_CUT_NOTE = (
    f"To keep this tool small, the parts marked {CUT_MARK} are not spelled out. "
    "They are sent as given, and the API checks them."
)
_SHORTENED_NOTE = "To keep this tool small, some descriptions and examples of its parameters are left out."
_SHARE_FOR_DESCRIPTIONS = 0.25
_STUB_SIZE = 50  # A part that is cut takes about this many characters, and a $ref fewer.
_MAX_ATTEMPTS = 3
_NULL_SIZE = 28
_MAX_REPEATED_SIZE = 200  # A schema with no others in it is written at each use, unless it is larger.
_MAX_INLINE_DEPTH = 12
_MAX_SUMMARY_LENGTH = 160
_MAX_DEFAULT_SIZE = 100
_SENTENCE = re.compile(r".+?(?:(?<!\be\.g)(?<!\bi\.e)[.!?](?=\s|$)|(?=\n\n)|$)", re.DOTALL)
_LINK = re.compile(r"\[([^][]*)\]\([^()]*\)")


class ToolSchema(NamedTuple):
    schema: dict[str, Any]
    caveat: str | None  # What a model must be told about what is missing.
    notes: list[str]  # What the person who imports should know.


def tool_schema(schemas: DocumentSchemas, properties: dict[str, Use], required: list[str]) -> ToolSchema:
    root = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    room = MAX_CHARACTERS - len(jsontext.dumps(root | {"properties": dict.fromkeys(properties, 0)}))
    for _ in range(_MAX_ATTEMPTS):
        selection = _Selection(list(properties.values()), room)
        writer = _Writer(schemas, selection)
        schema = writer.whole(root)
        excess = len(jsontext.dumps(schema)) - MAX_CHARACTERS
        if excess <= 0:
            break
        room -= 2 * excess + _STUB_SIZE  # The selection does not know what the names under $defs will take.
    notes = dict.fromkeys(
        note for node in selection.use_counts if node in selection.kept for note in node.notes
    )
    caveat = _CUT_NOTE if writer.has_cut else _SHORTENED_NOTE if selection.is_shortened else None
    return ToolSchema(schema, caveat, list(notes))


def _is_repeated(node: Node) -> bool:
    return not node.written_subschemas and node.size <= _MAX_REPEATED_SIZE


def _size(annotations: dict[str, Any]) -> int:
    return len(jsontext.dumps(annotations)) - 1 if annotations else 0


class _Selection:
    """Chooses the nodes and the annotations that fit into a number of characters."""

    def __init__(self, roots: list[Use], room: int) -> None:
        self.annotations: dict[Use, dict[str, Any]] = {}
        self.is_shortened = False
        nodes_fit = self._choose_nodes(roots, room, gives_up=True)
        sizes = (_size(use.annotations) * count for use, count in self.places.items())
        if nodes_fit and self.size + sum(sizes) <= room:
            self.annotations = {use: use.annotations for use in self.places}
            return
        if self.size > room * (1 - _SHARE_FOR_DESCRIPTIONS):
            self._choose_nodes(roots, int(room * (1 - _SHARE_FOR_DESCRIPTIONS)), gives_up=False)
        self._choose_annotations(room - self.size)

    def _choose_nodes(self, roots: list[Use], room: int, *, gives_up: bool) -> bool:
        """Keep the cheapest nodes first, and return whether all fit.

        A node's claim is divided among its subschemas, so that one with fifty variants cannot crowd out the rest.
        """
        self.kept: set[Node] = set()
        self.use_counts: Counter[Node] = Counter()
        self.places: Counter[Use] = Counter()  # In the order of their importance.
        self.size = sum(map(_place_size, roots))
        waiting: list[tuple[float, int, float, Node]] = []
        order = itertools.count()

        def place(uses: list[Use], remoteness: float) -> None:
            branching = max(1, sum(not _is_repeated(use.node) for use in uses))
            for use in uses:
                self.places[use] += 1
                self.use_counts[use.node] += 1
                if _is_repeated(use.node):
                    self.kept.add(use.node)
                elif use.node not in self.kept:
                    entry = (
                        remoteness * branching * use.node.size,
                        next(order),
                        remoteness * branching,
                        use.node,
                    )
                    heapq.heappush(waiting, entry)

        place(roots, 1)
        while waiting:
            *_, remoteness, node = heapq.heappop(waiting)
            if node in self.kept:
                continue
            # The first place of a node no longer needs the room of a stub.
            size = self.size + node.size - (_STUB_SIZE if self.use_counts[node] == 1 else 0)
            if size <= room:
                size += sum(map(_place_size, node.uses))
            if size <= room:
                self.size = size
                self.kept.add(node)
                place(node.uses, remoteness * 1.5)
            elif gives_up:
                self.size = size
                return False
        return True

    def _choose_annotations(self, room: int) -> None:
        """Give each place its first sentence, in order, and then all its annotations, while there is room."""
        for version in (_summary, lambda annotations: annotations):
            for use, count in self.places.items():
                if room < _STUB_SIZE:
                    break
                wanted = version(use.annotations)
                cost = (_size(wanted) - _size(self.annotations.get(use, {}))) * count
                if cost <= room:
                    self.annotations[use] = wanted
                    room -= cost
        self.is_shortened = any(self.annotations.get(use, {}) != use.annotations for use in self.places)


def _place_size(use: Use) -> int:
    size = use.node.size if _is_repeated(use.node) else _STUB_SIZE
    return size + _NULL_SIZE * use.nullable


def _summary(annotations: dict[str, Any]) -> dict[str, Any]:
    summary = {name: annotations[name] for name in ("deprecated",) if annotations.get(name)}
    if "default" in annotations and len(jsontext.dumps(annotations["default"])) <= _MAX_DEFAULT_SIZE:
        summary["default"] = annotations["default"]
    if sentence := _SENTENCE.match(_LINK.sub(r"\1", annotations.get("description", "")[:1000]).strip()):
        text = " ".join(sentence[0].split())
        summary["description"] = (
            text if len(text) <= _MAX_SUMMARY_LENGTH else f"{text[:_MAX_SUMMARY_LENGTH]}…"
        )
    return summary


class _Writer:
    """Writes a schema that is used once in its place, which models read best. The others go under $defs."""

    def __init__(self, schemas: DocumentSchemas, selection: _Selection) -> None:
        self.schemas = schemas
        self.selection = selection
        self.def_names: dict[Node, str] = {}
        self.has_cut = False

    def whole(self, root: dict[str, Any]) -> dict[str, Any]:
        schema = root | {"properties": {name: self._use(use, 0) for name, use in root["properties"].items()}}
        definitions: dict[str, Any] = {}
        while len(definitions) < len(self.def_names):  # Writing one definition can add the names of more.
            for node, name in list(self.def_names.items())[len(definitions) :]:
                definitions[name] = self._node(node, 0)
        return schema | {"$defs": definitions} if definitions else schema

    def _use(self, use: Use, depth: int) -> dict[str, Any]:
        node = use.node
        annotations = dict(self.selection.annotations.get(use, {}))
        if use.annotations.get("writeOnly"):
            annotations["writeOnly"] = True
        if node not in self.selection.kept:
            self.has_cut = True
            schema = {"type": node.assertions["type"]} if "type" in node.assertions else {}
            annotations["description"] = f"{annotations.get('description', '')} {CUT_MARK}".lstrip()
            if self.schemas.holds_secret(use.written):  # The log must mask what it can no longer tell apart.
                annotations["writeOnly"] = True
        elif _is_repeated(node) or (self.selection.use_counts[node] == 1 and depth < _MAX_INLINE_DEPTH):
            schema = self._node(node, depth)
        else:
            schema = {"$ref": f"#/$defs/{self._def_name(node)}"}
        return (_allowing_null(schema) if use.nullable else schema) | annotations

    def _node(self, node: Node, depth: int) -> dict[str, Any]:
        return node.assertions | map_subschemas(node.subschemas, lambda use: self._use(use, depth + 1))

    def _def_name(self, node: Node) -> str:
        if node not in self.def_names:
            name = re.sub(r"[^\w.-]", "_", node.name or "Part", flags=re.ASCII)[-30:]
            while name in self.def_names.values():
                name = f"{name}_{len(self.def_names)}"
            self.def_names[node] = name
        return self.def_names[node]


def _allowing_null(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a schema that also accepts null, which is what OpenAPI 3.0 means by `nullable`."""
    if not schema:
        return schema
    if schema.keys() == {"anyOf"}:
        return {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint(
        ("const", "not", "if", *LIST_KEYWORDS)
    ):
        nullable = schema | {"type": list(dict.fromkeys([schema["type"], "null"]))}
        if "enum" in schema and None not in schema["enum"]:
            nullable["enum"] = [*schema["enum"], None]
        return nullable
    return {"anyOf": [schema, {"type": "null"}]}
