"""Descriptions from Google, NumPy and Sphinx docstrings."""

import inspect
import re
from typing import NamedTuple

import docstring_parser

_OPENING_SECTION = re.compile(r"\s*(Args|Arguments|Parameters|Attributes):[ \t]*\n")


class Docs(NamedTuple):
    description: str
    members: dict[str, str]


def read_docstring(docstring: str | None) -> Docs:
    text = docstring or ""
    if _OPENING_SECTION.match(text):
        # Unindenting would otherwise pull the entries level with their heading.
        text = "\n" + text
    parsed = docstring_parser.parse(text)
    members = {
        name: parameter.description.strip()
        for parameter in parsed.params
        if parameter.description
        # The parser leaves "mins (int) " and NumPy's "a, b" whole.
        for name in re.findall(r"\w+", parameter.arg_name.partition("(")[0])
    }
    description = (parsed.description or "").strip() if parsed.meta else inspect.cleandoc(text).strip()
    if parsed.returns and parsed.returns.description:
        description += f"\n\nReturns: {parsed.returns.description.strip()}"
    return Docs(description.strip(), members)
