"""YAML that means what the same JSON would. Needs no Django.

PyYAML follows YAML 1.1, where `no` is false, 2030-01-02 a date and 12:30 a number. These follow YAML 1.2.
"""

import json
import re
from collections import Counter
from typing import Any

import yaml

from executor.core.errors import Failure, printable

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]{0,4000})",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_MOST_DEPTH = 200
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either version of YAML would misread."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    # These count as line breaks, and survive only inside double quotes.
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
    return dumper.represent_scalar(f"{_TAG}str", text, style)


_Dumper.add_representer(str, _represent_text)
for _name, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


class _Builder:
    def __init__(self, size: int) -> None:
        self.allowance = 100_000 + 2 * size  # Aliases of aliases could otherwise fill the memory.

    def build(self, node: yaml.Node, depth: int = 0) -> Any:
        self.allowance -= 1
        if self.allowance < 0 or depth > _MOST_DEPTH:
            raise self.error(node, "it nests or repeats too much")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, depth + 1)
        read: Any = {
            "null": lambda _: None,
            "bool": lambda text: text.lower() == "true",
            "int": int,
            "float": float,
        }
        return read.get(node.tag.removeprefix(_TAG), str)(node.value)

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            value = self.build(item, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be text. Put a value that begins with { or [ in quotes")
            if key.tag == f"{_TAG}merge":
                for other in value if isinstance(value, list) else [value]:
                    merged = dict(other) | merged
            elif key.value in own:
                raise self.error(key, f"the key {key.value} appears twice")
            else:
                own[key.value] = value
        return merged | own

    def error(self, node: yaml.Node, problem: str) -> yaml.YAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key} appears twice")
    return value


def load_all(content: bytes, name: str) -> list[Any]:
    """The documents in a file: JSON if its name says so, otherwise YAML."""
    try:
        if name.lower().endswith(".json"):
            return [json.loads(content, object_pairs_hook=_without_repeats)]
        builder = _Builder(len(content))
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
