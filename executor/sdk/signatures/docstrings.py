"""Reads descriptions from docstrings in the Google, NumPy and Sphinx styles.

Only the section on parameters is parsed. All the rest stays in the description, since a warning or an example
is written for the model too.
"""

import inspect
import re
from typing import NamedTuple

_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters|Attributes"
# A Google section is a title and indented entries. A NumPy section runs from one underlined title to the next.
_GOOGLE = re.compile(rf"^(?:{_TITLES}):[ \t]*\n((?:[ \t]+.*(?:\n|\Z)|\n)+)", re.MULTILINE)
_NUMPY = re.compile(
    rf"^(?:{_TITLES})[ \t]*\n-+[ \t]*\n((?:(?!\w.*\n---).*(?:\n|\Z))+?)(?=^\w.*\n---|\Z)", re.MULTILINE
)
_SPHINX = re.compile(
    r"^[:@](param|parameter|arg|argument|key|keyword|type|rtype)\b([^:\n]*):(.*(?:\n[ \t]+.*)*)\n?",
    re.MULTILINE,
)
# An entry is an unindented line, and the indented lines after it.
_ENTRY = re.compile(r"^(\S.*)((?:\n(?:[ \t]+.*|(?=\n[ \t])))*)", re.MULTILINE)
_GOOGLE_HEAD = re.compile(r"[-*\s]*(\w+)\s*(?:\(.*?\))?\s*:(.*)")


class Docstring(NamedTuple):
    description: str
    members: dict[str, str]  # The description of each parameter or field.


def _join_lines(first: str, rest: str) -> str:
    unindented = inspect.cleandoc(f"\n{rest}")
    return f"{first.strip()}\n{unindented}".strip()


def read_docstring(docstring: str | None) -> Docstring:
    text = docstring or ""
    # Unindenting would pull the entries of an opening section level with its title.
    text = inspect.cleandoc(f"\n{text}" if re.match(rf"(?:{_TITLES}):", text) else text)
    members: dict[str, str] = {}

    # Each of these adds a section's entries to `members`, and returns the text to leave in its place.
    def take_google_section(section: re.Match[str]) -> str:
        for head, rest in _ENTRY.findall(inspect.cleandoc(f"\n{section[1]}")):
            if entry := _GOOGLE_HEAD.match(head):
                members[entry[1]] = _join_lines(entry[2], rest)
        return ""

    def take_numpy_section(section: re.Match[str]) -> str:
        prose = []
        for head, rest in _ENTRY.findall(section[1]):
            if rest or ":" in head:
                members.update(
                    dict.fromkeys(re.findall(r"\w+", head.partition(":")[0]), _join_lines("", rest))
                )
            else:
                prose.append(f"{head}\n")
        return "".join(prose)

    def take_sphinx_field(field: re.Match[str]) -> str:
        if "type" not in field[1] and (words := re.findall(r"\w+", field[2])):
            first, _, rest = field[3].partition("\n")
            members[words[-1]] = _join_lines(first, rest)
        return ""

    text = _NUMPY.sub(take_numpy_section, text)
    text = _GOOGLE.sub(take_google_section, text)
    text = _SPHINX.sub(take_sphinx_field, text)
    return Docstring(
        re.sub(r"\n{3,}", "\n\n", text).strip(), {name: words for name, words in members.items() if words}
    )
