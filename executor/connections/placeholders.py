"""Finds the :name parameters of a query. Safety never rests on this: the database enforces it."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_STANDARD_STRING_OR_COMMENT = re.compile(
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
_SUBQUERY = re.compile(r"\(\s*+(?:SELECT|WITH)\b", re.I)
_WORD = re.compile(r"\w+")
# A parenthesis after any other word belongs to a function, and does not make a row of values.
_BEFORE_A_ROW = re.compile(
    r"(?:[^\w\s']|\b(?:AND|X?OR|NOT|ON|WHE(?:RE|N)|THEN|ELSE|HAVING|SELECT|ROW))\s*\Z", re.I
)


class Dialect(NamedTuple):
    """How an engine writes strings, quoted names and comments."""

    string_or_comment: re.Pattern[str]
    nests_comments: bool


STANDARD = Dialect(_STANDARD_STRING_OR_COMMENT, nests_comments=True)  # PostgreSQL and SQLite.


@functools.cache
def mysql_dialect(*, backslash_escapes: bool = True, ansi_quotes: bool = False) -> Dialect:
    """The arguments follow the server's sql_mode."""

    def quoted(mark: str, has_escapes: bool) -> str:
        return rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" if has_escapes else f"{mark}[^{mark}]*+{mark}"

    patterns = (
        quoted("'", backslash_escapes),
        quoted('"', backslash_escapes and not ansi_quotes),
        quoted("`", has_escapes=False),
        r"(?P<unclosed>['\"`].*)",
        r"(?P<line_comment>(?:#|--(?![^\x00-\x20\x7f]))[^\n]*+)",  # In 1--1, the dashes are minus signs.
        r"(?P<block_comment>/\*.*?(?:\*/|\Z))",
    )
    return Dialect(re.compile("|".join(patterns), re.DOTALL), nests_comments=False)


def likely_mysql_dialect(query: str) -> Dialect:
    """Stands in for the server's sql_mode. A backslash is taken to escape, unless a string then has no end."""
    usual = mysql_dialect()
    is_unclosed = any(found["unclosed"] for found in usual.string_or_comment.finditer(query))
    return mysql_dialect(backslash_escapes=False) if is_unclosed else usual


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
    width: int  # This is 2 for `(a, b) IN (…)`.


def code_of(query: str, dialect: Dialect = STANDARD) -> str:
    """Returns the query at the same length, with spaces for its comments and quotes for its strings."""
    parts = []
    position = 0
    may_nest = dialect.nests_comments
    while found := dialect.string_or_comment.search(query, position):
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


def names_in(query: str, dialect: Dialect = STANDARD) -> list[str]:
    return list(dict.fromkeys(_PARAMETER.findall(code_of(query, dialect))))


def first_word(query: str) -> str:
    """Returns the first word of code in upper case, or an empty string if there is none."""
    word = _WORD.search(code_of(query))
    return word[0].upper() if word else ""


def without_final_semicolon(query: str, dialect: Dialect = STANDARD) -> str:
    """Returns the query in a form that can stand in parentheses: without a `;` that only comments follow."""
    code = code_of(query, dialect)
    semicolon = code.find(";", len(code.rstrip("; \t\r\n\f")))
    return query if semicolon < 0 else query[:semicolon]


def rewrite(query: str, placeholder: Callable[[Use], str], dialect: Dialect = STANDARD) -> str:
    """Replaces each parameter with what `placeholder` returns for it."""
    code = code_of(query, dialect)
    found = list(_PARAMETER.finditer(code))
    parts = []
    position = 0
    for index, parameter in enumerate(found, 1):
        following = found[index].start() if index < len(found) else len(code)
        use = Use(parameter[1], code[position : parameter.start()], code[parameter.end() : following])
        parts += [query[position : parameter.start()], placeholder(use)]
        position = parameter.end()
    return "".join(parts) + query[position:]


@dataclass
class _Bracket:
    start: int
    in_list: InList | None
    item_start: int
    commas: int = 0
    end: int = 0


def in_lists(query: str, dialect: Dialect = STANDARD) -> Iterator[InList]:
    code = code_of(query, dialect)
    open_brackets: list[_Bracket] = []
    closed = None
    for mark in _PUNCTUATION.finditer(code):
        if mark[0].endswith(("(", "[")):
            opened = None
            if mark["list"]:
                opened = InList(mark.start(), bool(mark["not"]), [], _row_width(code, closed, mark.start()))
            open_brackets.append(_Bracket(mark.start(), opened, item_start=mark.end()))
            closed = None
        elif open_brackets:
            bracket = open_brackets[-1]
            if bracket.in_list:
                parameter = _LONE_PARAMETER.fullmatch(code, bracket.item_start, mark.start())
                wrapped = _WRAPPED_PARAMETER.fullmatch(code, bracket.item_start, mark.start())
                names = (found[1] if found else None for found in (parameter, wrapped))
                bracket.in_list.items.append(Item(bracket.item_start, mark.start(), *names))
            if mark[0] == ",":
                bracket.item_start = mark.end()
                bracket.commas += 1
                continue
            closed = open_brackets.pop()
            closed.end = mark.end()
            if closed.in_list:
                yield closed.in_list


def _row_width(code: str, closed: _Bracket | None, position: int) -> int:
    """Returns how many values stand before the IN at this position. `closed` is the last bracket to end."""
    if closed is None or code[closed.end : position].strip():
        return 1
    is_row = _BEFORE_A_ROW.search(code, max(closed.start - 200, 0), closed.start)
    is_subquery = _SUBQUERY.match(code, closed.start)
    return closed.commas + 1 if is_row and not is_subquery else 1
