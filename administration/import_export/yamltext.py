"""Reads and writes YAML so that it means what the same JSON would. It does not need Django.

PyYAML follows YAML 1.1, where `no` is false, 2030-01-02 is a date and 12:30 is a number. This module follows
YAML 1.2, where all three are text.
"""

import contextlib
import copy
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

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
_TYPED_SCALAR = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SCALAR_PATTERNS.items()))
_SCALAR_PARSERS: dict[str, Callable[[str], Any]] = {
    "null": lambda text: None,
    "bool": lambda text: text.lower() == "true",
    "int": int,
    "float": float,
}
_MAX_DEPTH = 200
_TAG_PREFIX = "tag:yaml.org,2002:"


class _Parser(yaml.BaseLoader):
    # Text may hold whatever JSON allows.
    NON_PRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # type: ignore[misc]


class _Dumper(yaml.SafeDumper):
    """Quotes whatever either version of YAML would misread."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # A list is indented under its key.

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        """PyYAML refuses a block for text with a tab or a space at a line's end, though a block keeps both."""
        analysis = super().analyze_scalar(scalar)
        is_printable = scalar.replace("\n", "").replace("\t", "").isprintable()
        # Parsers that are built on libyaml take a tab at the start of a block for its indentation.
        if scalar.strip() and is_printable and not scalar.startswith("\t"):
            analysis.allow_block = True
        return analysis

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        """Text that needs escapes still gets a line of the file for each of its own."""
        if not split or "\n" not in text[:-1]:
            return super().write_double_quoted(text, split)
        for number, line in enumerate(re.findall(r"[^\n]*\n|[^\n]+", text)):
            escaped = "".join(map(_escaped, line))
            if number:
                self.write_indicator("\\", False)
                self.write_indent()
                escaped = re.sub("^ ", r"\\ ", escaped)  # It would otherwise count as indentation.
            self.write_indicator(escaped if number else f'"{escaped}', not number)
        return self.write_indicator('"', False)


def _escaped(character: str) -> str:
    if character.isprintable() and character not in '"\\':
        return character
    return "\\" + _Dumper.ESCAPE_REPLACEMENTS.get(character, f"U{ord(character):08X}")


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
    _Dumper.add_implicit_resolver(_TAG_PREFIX + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


class _Anchored(NamedTuple):
    value: Any
    node_count: int
    height: int  # How many levels of nesting the value has.


class _ValueBuilder:
    """Turns a parser's events into JSON values, within a limit on their depth and number."""

    def __init__(self, events: Iterator[yaml.Event], file_size: int) -> None:
        self.events = events
        self.nodes_left = 100_000 + 2 * file_size  # Aliases of aliases could otherwise fill the memory.
        self.deepest = 0
        self.anchors: dict[str | None, _Anchored] = {}

    def documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                self.anchors.clear()
                yield self.build(event, 0)

    def build(self, event: yaml.Event, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _error(event, f"*{event.anchor} must come after the whole value marked &{event.anchor}")
            anchored = self.anchors[event.anchor]
            self.count(event, anchored.node_count, depth + anchored.height)
            return copy.deepcopy(anchored.value)
        if not isinstance(event, yaml.NodeEvent) or event.anchor is None:
            return self.node(event, depth)
        # A name may be defined again, and an alias means its latest definition.
        self.anchors.pop(event.anchor, None)
        nodes_before, deepest_before = self.nodes_left, self.deepest
        self.deepest = depth
        value = self.node(event, depth)
        anchored = _Anchored(value, nodes_before - self.nodes_left, self.deepest - depth)
        self.anchors.setdefault(event.anchor, anchored)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def node(self, event: yaml.Event, depth: int) -> Any:
        self.count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            return _SCALAR_PARSERS.get(_type_of(event), str)(_text_of(event))
        if isinstance(event, yaml.SequenceStartEvent):
            return [self.build(item, depth + 1) for item in self.members()]
        return self.mapping(depth + 1)

    def members(self) -> Iterator[yaml.Event]:
        """Yield the first event of each item, or of each key, until the collection ends."""
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        """Build a dict. Its own keys win over those merged in with <<, and an earlier merge over a later."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for event in self.members():
            key = self.key(event, depth)
            value = self.build(next(self.events), depth)
            if isinstance(event, yaml.ScalarEvent) and key == "<<" and _type_of(event) == "merge":
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise _error(event, "<< must be followed by a mapping, or a list of them")
                    merged = other | merged
            elif key in explicit:
                raise _error(event, f"the key {key} appears twice")
            else:
                explicit[key] = value
        return merged | explicit if merged else explicit

    def key(self, event: yaml.Event, depth: int) -> str:
        """Return a key as it is written, so that 200 and 1.10 are text too."""
        if isinstance(event, yaml.ScalarEvent):
            if event.anchor is not None:
                self.build(event, depth)
            return _text_of(event)
        key = self.build(event, depth)
        if isinstance(key, list | dict):
            raise _error(event, "a key must be text. Put a value that begins with { or [ in quotes")
        return key if isinstance(key, str) else json.dumps(key)

    def count(self, event: yaml.Event, node_count: int, depth: int) -> None:
        self.nodes_left -= node_count
        self.deepest = max(self.deepest, depth)
        if self.nodes_left < 0 or depth > _MAX_DEPTH:
            raise _error(event, "it nests or repeats too much")


def _type_of(scalar: yaml.ScalarEvent) -> str:
    if scalar.tag is not None:
        return scalar.tag.removeprefix(_TAG_PREFIX)
    match = None if scalar.style else _TYPED_SCALAR.fullmatch(scalar.value)
    return str(match.lastgroup) if match else "str"


def _text_of(scalar: yaml.ScalarEvent) -> str:
    if scalar.style != '"' or scalar.value.isascii():
        return scalar.value
    # As in JSON, two escapes can be the halves of one character.
    return scalar.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _error(event: yaml.Event, problem: str) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=cast(yaml.Mark, event.start_mark))


def _yaml_documents(content: bytes) -> list[Any]:
    """libyaml is twenty times as fast, but refuses some legal YAML, such as a tab that opens a block of text."""
    if yaml.__with_libyaml__:
        with contextlib.suppress(yaml.reader.ReaderError, yaml.scanner.ScannerError, yaml.parser.ParserError):
            return list(_ValueBuilder(yaml.parse(content, yaml.CBaseLoader), len(content)).documents())
    return list(_ValueBuilder(yaml.parse(content, _Parser), len(content)).documents())


def _dict_of_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = max(counts, key=lambda key: counts[key])
        raise ValueError(f"the key {repeated} appears twice")
    return value


def _json_advice(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if not error.doc.strip():
        return ". The file is empty"
    if found in ("}", "]") and error.doc[: error.pos].rstrip().endswith(","):
        return f". JSON allows no comma before {found}"
    if found in ("/", "#"):
        return ". JSON allows no comments"
    return f"; found {found!r}" if error.msg.startswith("Expecting") and found else ""


def _no_break_space_advice(content: bytes) -> str:
    """Text from a web page has these. They look like spaces, and the parser often trips only on a later line."""
    found = re.search(rb"(?:^ *|[:-])\xc2\xa0", content, re.MULTILINE)
    if not found:
        return ""
    line = content.count(b"\n", 0, found.end()) + 1
    return f". Line {line} has a no-break space; replace it with a plain one"


def load_all(content: bytes, name: str) -> list[Any]:
    """Return the documents in a file, read as JSON if its name ends in .json and as YAML otherwise."""
    try:
        if name.lower().endswith(".json"):
            return [json.loads(content, object_pairs_hook=_dict_of_unique_keys)]
        return _yaml_documents(content)
    except json.JSONDecodeError as error:
        problem = f", line {error.lineno}, column {error.colno}: {error.msg}{_json_advice(error)}"
    except yaml.MarkedYAMLError as error:
        problem = (
            f", line {error.problem_mark.line + 1}: {error.problem}" if error.problem_mark else f": {error}"
        )
        problem += _no_break_space_advice(content)
    except (UnicodeError, yaml.reader.ReaderError):
        problem = ": it is not UTF-8 text, or holds a control character"
    except RecursionError:
        problem = ": it is nested too deeply"
    except (ValueError, TypeError) as error:
        problem = f": {error}"
    raise Failure("bad_json", printable(f"{name}{problem}.", 600))
