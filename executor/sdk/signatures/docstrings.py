"""Descriptions from Google, NumPy and Sphinx docstrings.

Only the section on parameters is parsed. All the rest stays in the description, since a warning or an
example is written for the model too.
"""

import inspect
import re
from typing import NamedTuple

_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters|Attributes"
# Google: a title, then indented entries. NumPy: an underlined title, then entries up to the next one.
_GOOGLE = re.compile(rf"^(?:{_TITLES}):[ \t]*\n((?:[ \t]+.*(?:\n|\Z)|\n)+)", re.MULTILINE)
_NUMPY = re.compile(
    rf"^(?:{_TITLES})[ \t]*\n-+[ \t]*\n((?:(?!\w.*\n---).*(?:\n|\Z))+?)(?=^\w.*\n---|\Z)", re.MULTILINE
)
_SPHINX = re.compile(
    r"^[:@](param|parameter|arg|argument|key|keyword|type|rtype)\b([^:\n]*):(.*(?:\n[ \t]+.*)*)\n?",
    re.MULTILINE,
)
_ENTRY = re.compile(r"^(\S.*)((?:\n(?:[ \t]+.*|(?=\n[ \t])))*)", re.MULTILINE)
_GOOGLE_HEAD = re.compile(r"[-*\s]*(\w+)\s*(?:\(.*?\))?\s*:(.*)")


class Docs(NamedTuple):
    description: str
    members: dict[str, str]


def _joined(first: str, rest: str) -> str:
    return f"{first.strip()}\n{inspect.cleandoc(chr(10) + rest)}".strip()


def read_docstring(docstring: str | None) -> Docs:
    text = docstring or ""
    # Unindenting would pull the entries of an opening section level with its title.
    text = inspect.cleandoc(f"\n{text}" if re.match(rf"(?:{_TITLES}):", text) else text)
    members: dict[str, str] = {}

    def google(section: re.Match[str]) -> str:
        for head, rest in _ENTRY.findall(inspect.cleandoc(f"\n{section[1]}")):
            if entry := _GOOGLE_HEAD.match(head):
                members[entry[1]] = _joined(entry[2], rest)
        return ""

    def numpy(section: re.Match[str]) -> str:
        prose = []
        for head, rest in _ENTRY.findall(section[1]):
            if rest or ":" in head:
                members.update(dict.fromkeys(re.findall(r"\w+", head.partition(":")[0]), _joined("", rest)))
            else:
                prose.append(f"{head}\n")
        return "".join(prose)

    def sphinx(field: re.Match[str]) -> str:
        if "type" not in field[1] and (words := re.findall(r"\w+", field[2])):
            members[words[-1]] = _joined(*field[3].partition("\n")[::2])
        return ""

    text = _SPHINX.sub(sphinx, _GOOGLE.sub(google, _NUMPY.sub(numpy, text)))
    return Docs(
        re.sub(r"\n{3,}", "\n\n", text).strip(), {name: words for name, words in members.items() if words}
    )
