"""Writes a tool's schemas as typed Python, for a model that calls tools from a program.

The text is valid Python. Whatever an author wrote appears only inside a string literal or a one-line comment.
"""

import json
import keyword
import re
from typing import Any
from urllib.parse import unquote

from executor.catalog.declarations import ToolDeclaration
from executor.schemas.aliases import identifier_for
from executor.schemas.outline import Outline
from registry.definitions import Schema

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_NOTED_KEYWORDS = (
    *("default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "minItems", "maxItems"),
)
_MAX_DEPTH = 12
_MAX_PARTS = 2000  # References can make a small schema stand for a huge type. Past this, parts are Any.


def is_python_name(name: str) -> bool:
    """Python would normalize a name that is not ASCII, and the sandbox reserves some that begin with `_`."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name[0] != "_"


def reference_to(tool: str) -> str:
    return f"tools.{tool}" if is_python_name(tool) else f"tools[{_literal(tool)}]"


def call_example(tool: str, parameters: Schema) -> str:
    names = list(dict.fromkeys(Outline.of(parameters).all("properties")))[:20]
    arguments = [f"{name}=..." for name in names if is_python_name(name)]
    if others := [f"{_literal(name)}: ..." for name in names if not is_python_name(name)]:
        arguments.append(f"**{{{', '.join(others)}}}")
    return f"{reference_to(tool)}({', '.join(arguments)})"


def signature_of(tool: ToolDeclaration) -> str:
    return tool.form("python signature", _write)


def _write(tool: ToolDeclaration) -> str:
    stem = _class_name(tool.name)
    classes: dict[str, str] = {}
    types = _Types(tool.parameters, stem, classes)
    parameters = types.flattened(tool.parameters)
    required = parameters.get("required", ())
    properties = dict.fromkeys(required, True) | parameters.get("properties", {})
    lines = []
    for name, schema in properties.items():
        if is_python_name(name):
            default = "" if name in required else " = ..."
            annotation = types.annotation(schema, stem + _class_name(name))
            lines.append(f"    {name}: {annotation}{default},{types.comment(schema)}")
    if lines:
        lines.insert(0, "    *,")
    others = {name: schema for name, schema in properties.items() if not is_python_name(name)}
    rest = identifier_for("others", properties)
    if others:
        typed = types.annotation({"properties": others, "required": required}, f"{stem}Others")
        lines.append(f"    **{rest}: Unpack[{typed}],")
    elif (extra := parameters.get("additionalProperties")) or parameters.get("patternProperties"):
        lines.append(f"    **{rest}: {types.annotation(extra, f'{stem}Other')},")
    returns = tool.definition.returns
    result = _Types(returns, stem, classes).annotation(returns, f"{stem}Result")

    heading = call_example(tool.name, tool.parameters) if others else f"{reference_to(tool.name)}(...)"
    function = tool.name.replace("-", "_") + ("_" if keyword.iskeyword(tool.name) else "")
    listed = "\n".join(["", *lines, ""]) if lines else ""
    return "\n".join(
        [
            *classes.values(),
            f"# {heading} {'may write' if tool.definition.writes else 'only reads'}.",
            f"def {function}({listed}) -> {result}:",
            f"    {_docstring(tool.description)}",
        ]
    )


class _Types:
    """Turns the parts of one schema into annotations, and adds a TypedDict to `classes` for each object."""

    def __init__(self, root: Any, stem: str, classes: dict[str, str]) -> None:
        self.root = root
        self.stem = stem
        self.classes = classes
        self.by_reference: dict[str, str] = {}
        self.taken = set(classes)
        self.parts = 0

    def annotation(self, schema: Any, name: str, depth: int = 0) -> str:
        self.parts += 1
        if schema is False:
            return "Never"
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self.parts > _MAX_PARTS:
            return "Any"
        if isinstance(reference := schema.get("$ref"), str) and "properties" not in schema:
            return self._referenced(reference, depth)
        schema = self.flattened(schema)
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            if values and all(isinstance(value, str | int | None) for value in values):
                return f"Literal[{', '.join(map(_literal, values))}]"
        if (branches := schema.get("anyOf") or schema.get("oneOf")) and "properties" not in schema:
            shared = {"type": schema["type"]} if "type" in schema else {}
            branches = [shared | branch if isinstance(branch, dict) else branch for branch in branches]
            return _union([self.annotation(branch, name, depth + 1) for branch in branches])
        implied = "object" if "properties" in schema else "array" if "items" in schema else "any"
        declared = schema.get("type", implied)
        type_names = declared if isinstance(declared, list) else [declared]
        return _union([self._of_type(type_name, schema, name, depth) for type_name in type_names])

    def flattened(self, schema: Schema, depth: int = 0) -> Schema:
        """The schema, merged with those that its `$ref` and `allOf` apply to the same value."""
        merged: Schema = {}
        self.parts += 1
        parts = [self._target(schema.get("$ref")), *schema.get("allOf", ())]
        if depth > _MAX_DEPTH or self.parts > _MAX_PARTS:
            parts = []
        for part in [*(self.flattened(part, depth + 1) for part in parts if isinstance(part, dict)), schema]:
            properties = merged.get("properties", {}) | part.get("properties", {})
            required = [*merged.get("required", ()), *part.get("required", ())]
            merged |= part | {"required": required} | ({"properties": properties} if properties else {})
        return merged

    def comment(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return ""
        notes = [f"{word}: {_literal(schema[word])}" for word in _NOTED_KEYWORDS if word in schema]
        if not all(isinstance(value, str | int | None) for value in schema.get("enum", ())):
            notes.append(f"one of: {_literal(schema['enum'])}")
        text = f"{schema.get('description', '')} ({', '.join(notes)})" if notes else schema.get("description")
        words = "".join(each if each.isprintable() else " " for each in str(text or "")).split()
        return f"  # {' '.join(words)}" if words else ""

    def _target(self, reference: Any) -> Any:
        """What a JSON pointer within this schema leads to. Any other reference gives None."""
        if not isinstance(reference, str) or not re.match(r"#(/|$)", reference):
            return None
        target = self.root
        for step in unquote(reference).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            target = target.get(step) if isinstance(target, dict) else None
        return target

    def _referenced(self, reference: str, depth: int) -> str:
        if reference not in self.by_reference:
            target = self._target(reference)
            name = self._unused(self.stem + _class_name(reference.rpartition("/")[2]))
            is_class = (
                isinstance(target, dict) and target.get("type") == "object" and target.get("properties")
            )
            # A type that holds itself finds this while it is being written.
            self.by_reference[reference] = name if is_class else "Any"
            if is_class:
                self.by_reference[reference] = self._typed_dict(self.flattened(target), name, depth + 1)
            else:
                self.by_reference[reference] = self.annotation(target, name, depth + 1)
        return self.by_reference[reference]

    def _of_type(self, type_name: str, schema: Schema, name: str, depth: int) -> str:
        if type_name == "array":
            if "prefixItems" in schema or isinstance(schema.get("items"), list):
                items = schema.get("prefixItems") or schema.get("items") or [True]
                return f"tuple[{', '.join(self.annotation(item, name, depth + 1) for item in items)}]"
            return f"list[{self.annotation(schema.get('items'), f'{name}Item', depth + 1)}]"
        if type_name != "object":
            return _SCALARS.get(type_name, "Any")
        if schema.get("properties"):
            return self._typed_dict(schema, self._unused(name), depth)
        values = schema.get("additionalProperties") or True
        return f"dict[str, {self.annotation(values, f'{name}Value', depth + 1)}]"

    def _typed_dict(self, schema: Schema, name: str, depth: int) -> str:
        self.taken.add(name)
        as_class = all(map(is_python_name, schema["properties"]))
        lines = []
        for key, item in schema["properties"].items():
            annotation = self.annotation(item, name + _class_name(key), depth + 1)
            if key not in schema["required"]:
                annotation = f"NotRequired[{annotation}]"
            field = f"{key}: {annotation}" if as_class else f"{_literal(key)}: {annotation},"
            lines.append(f"    {field}{self.comment(item)}")
        if as_class:
            self.classes[name] = "\n".join([f"class {name}(TypedDict):", *lines])
        else:
            self.classes[name] = "\n".join([f'{name} = TypedDict("{name}", {{', *lines, "})"])
        return name

    def _unused(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self.taken or keyword.iskeyword(name):
            number += 1
            name = f"{wanted}{number}"
        return name


def _union(members: list[str]) -> str:
    return "Any" if "Any" in members or not members else " | ".join(dict.fromkeys(members))


def _class_name(name: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", name))


def _literal(value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def _docstring(description: str) -> str:
    lines = [_literal(line)[1:-1] for line in description.strip().splitlines()]
    # `_literal` leaves a double quote bare if it chose single ones.
    escaped = [re.sub(r'(\\.)|"', lambda match: match[1] or '\\"', line) for line in lines]
    return '"""' + "\n    ".join(escaped) + '"""'
