"""Reads and writes YAML so that it means what the same JSON would. It does not need Django.

PyYAML follows YAML 1.1, where `no` is false, 2030-01-02 is a date and 12:30 is a number. This module follows
YAML 1.2, where all three are text.
"""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import yaml

from executor.core.errors import Failure, printable

# An unquoted scalar that matches none of these is text.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,4000})",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_SCALAR_PARSERS: dict[str, Callable[[str], Any]] = {
    "null": lambda text: None,
    "bool": lambda text: text.lower() == "true",
    "int": int,
    "float": float,
}
_MAX_DEPTH = 200
_TAG_PREFIX = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # This drops the YAML 1.1 rules that it would inherit.


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either version of YAML would misread."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # A list is indented under its key.


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    if re.search("[\x85\u2028\u2029]", text):
        style = '"'  # YAML counts these characters as line breaks, and keeps them only inside double quotes.
    elif "\n" in text:
        style = "|"
    else:
        style = None
    return dumper.represent_scalar(f"{_TAG_PREFIX}str", text, style)


_Dumper.add_representer(str, _represent_text)
for _name, _pattern in _SCALAR_PATTERNS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG_PREFIX + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


class _ValueBuilder:
    """Turns parsed YAML nodes into JSON values, within a limit on their depth and number."""

    def __init__(self, file_size: int) -> None:
        self.nodes_left = 100_000 + 2 * file_size  # Aliases of aliases could otherwise fill the memory.

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.nodes_left -= 1
        if self.nodes_left < 0 or depth > _MAX_DEPTH:
            raise self.error(node, "it nests or repeats too much")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth + 1)
        parse = _SCALAR_PARSERS.get(node.tag.removeprefix(_TAG_PREFIX), str)
        return parse(node.value)

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        """Build a dict. Its own keys win over those merged in with <<, and an earlier merge over a later."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key, item in node.value:
            value = self.build(item, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be text. Put a value that begins with { or [ in quotes")
            if key.tag == f"{_TAG_PREFIX}merge":
                for other in value if isinstance(value, list) else [value]:
                    merged = dict(other) | merged
            elif key.value in explicit:
                raise self.error(key, f"the key {key.value} appears twice")
            else:
                explicit[key.value] = value
        return merged | explicit

    def error(self, node: yaml.Node, problem: str) -> yaml.YAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _dict_of_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = max(counts, key=lambda key: counts[key])
        raise ValueError(f"the key {repeated} appears twice")
    return value


def load_all(content: bytes, name: str) -> list[Any]:
    """Return the documents in a file, read as JSON if its name ends in .json and as YAML otherwise."""
    try:
        if name.lower().endswith(".json"):
            return [json.loads(content, object_pairs_hook=_dict_of_unique_keys)]
        builder = _ValueBuilder(len(content))
        return [builder.build(node) for node in yaml.compose_all(content, _Loader)]
    except json.JSONDecodeError as error:
        problem = f", line {error.lineno}: {error.msg}"
    except yaml.MarkedYAMLError as error:
        problem = (
            f", line {error.problem_mark.line + 1}: {error.problem}" if error.problem_mark else f": {error}"
        )
    except (UnicodeError, yaml.reader.ReaderError):
        problem = ": it is not UTF-8 text, or holds a control character"
    except RecursionError:
        problem = ": it is nested too deeply"
    except (ValueError, TypeError) as error:
        problem = f": {error}"
    raise Failure("bad_json", printable(f"{name}{problem}.", 600))
