"""Finds the :name parameters of a query. Safety never rests on this: the database enforces it."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_STRING_OR_COMMENT = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*+'?            # A string with backslash escapes.
    | '[^']*+'? | "[^"]*+"? | `[^`]*+`?
    | (?<!\w)\$(?P<tag>[A-Za-z_]\w*+|)\$.*?(?:\$(?P=tag)\$|\Z)
    | (?P<line_comment>--[^\n]*+)
    | (?P<block_comment>/\*.*?(?:\*/|\Z))
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_PARAMETER = re.compile(r"(?<![\w\]:]):([^\W\d]\w*+)")
_LONE_PARAMETER = re.compile(rf"\s*+{_PARAMETER.pattern}\s*+")
# A parameter inside parentheses, casts and the like, which all take one value. JSON and arrays are left alone.
_WRAPPED_PARAMETER = re.compile(
    rf"(?:[\s(]|(?:CAST|LOWER|UPPER|TRIM)\b)*+{_PARAMETER.pattern}"
    r"(?:[\s)]|(?:::|AS\s)\s*+(?!JSON)\w++(?:\(\d++\))?)*+",
    re.IGNORECASE,
)
_PUNCTUATION = re.compile(
    r"(?P<list>\b(?P<not>NOT\s++)?IN\s*+\((?!\s*+(?:SELECT|VALUES|WITH)\b))|[][(),]", re.I
)
_WORD = re.compile(r"\w+")


class Use(NamedTuple):
    """One place where a query uses a parameter."""

    name: str
    before: str  # The code ahead of it, back to the previous parameter.
    after: str  # The code that follows it, up to the next parameter.


class Item(NamedTuple):
    """One of the expressions in `IN (…)`. It spans everything between its commas or parentheses."""

    start: int
    end: int
    name: str | None  # This is set if the item is a parameter and nothing else.
    wrapped_name: str | None  # This is also set for one such as `lower(:name)` or `:name::text`.


class InList(NamedTuple):
    """An `IN (…)` or `NOT IN (…)` that holds expressions, and not a subquery."""

    start: int
    is_negated: bool
    items: list[Item]


def code_of(query: str) -> str:
    """Returns the query at the same length, with spaces for its comments and quotes for its strings."""
    parts = []
    position = 0
    may_nest = True
    while found := _STRING_OR_COMMENT.search(query, position):
        start, end = found.span()
        if found["block_comment"] and may_nest:
            # Comments nest on PostgreSQL, and not on SQLite. Only the latter accepts marks that do not pair up.
            nested_end = _end_of_nested_comment(query, start)
            may_nest = nested_end is not None
            end = nested_end or end
        filler = " " if found["line_comment"] or found["block_comment"] else "'"
        parts += [query[position:start], filler * (end - start)]
        position = end
    return "".join(parts) + query[position:]


def _end_of_nested_comment(query: str, start: int) -> int | None:
    depth = 0
    for mark in _COMMENT_MARK.finditer(query, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return None


def names_in(query: str) -> list[str]:
    return list(dict.fromkeys(_PARAMETER.findall(code_of(query))))


def first_word(query: str) -> str:
    """Returns the first word of code in upper case, or an empty string if there is none."""
    word = _WORD.search(code_of(query))
    return word[0].upper() if word else ""


def without_final_semicolon(query: str) -> str:
    """Returns the query in a form that can stand in parentheses: without a `;` that only comments follow."""
    code = code_of(query)
    semicolon = code.find(";", len(code.rstrip("; \t\r\n\f")))
    return query if semicolon < 0 else query[:semicolon]


def rewrite(query: str, placeholder: Callable[[Use], str]) -> str:
    """Replaces each parameter with what `placeholder` returns for it."""
    code = code_of(query)
    found = list(_PARAMETER.finditer(code))
    parts = []
    position = 0
    for index, parameter in enumerate(found, 1):
        following = found[index].start() if index < len(found) else len(code)
        use = Use(parameter[1], code[position : parameter.start()], code[parameter.end() : following])
        parts += [query[position : parameter.start()], placeholder(use)]
        position = parameter.end()
    return "".join(parts) + query[position:]


def in_lists(query: str) -> Iterator[InList]:
    code = code_of(query)
    open_brackets: list[tuple[InList | None, int]] = []  # Each has the start of its current item.
    for mark in _PUNCTUATION.finditer(code):
        if mark[0].endswith(("(", "[")):
            opened = InList(mark.start(), bool(mark["not"]), []) if mark["list"] else None
            open_brackets.append((opened, mark.end()))
        elif open_brackets:
            current, start = open_brackets.pop()
            if current:
                parameter = _LONE_PARAMETER.fullmatch(code, start, mark.start())
                wrapped = _WRAPPED_PARAMETER.fullmatch(code, start, mark.start())
                names = (found[1] if found else None for found in (parameter, wrapped))
                current.items.append(Item(start, mark.start(), *names))
            if mark[0] == ",":
                open_brackets.append((current, mark.end()))
            elif current:
                yield current
