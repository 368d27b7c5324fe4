"""Finds the :name parameters of a query. Safety never rests on this: the database enforces it."""

import re
from collections.abc import Callable

# Strings, quoted names, comments and casts are matched too, so that a colon inside one is skipped.
_TOKEN = re.compile(
    r"""
      (?<!\w)[eE]'(?:[^'\\]|\\.|'')*+'?            # A string with backslash escapes.
    | '[^']*+'? | "[^"]*+"? | `[^`]*+`?
    | --[^\n]*+ | /\*.*?(?:\*/|\Z)
    | (?<!\w)\$(?P<tag>[A-Za-z_]\w*+|)\$.*?(?:\$(?P=tag)\$|\Z)
    | ;
    | ::+                                          # A cast.
    | (?<![\w\]]):(?P<name>[^\W\d]\w*+)(?P<null_test>(?=\s+IS\s+(?:NOT\s+)?NULL\b))?
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def names_in(query: str) -> list[str]:
    return list(dict.fromkeys(token["name"] for token in _TOKEN.finditer(query) if token["name"]))


def without_final_semicolon(query: str) -> str:
    """Returns the query in a form that can stand in parentheses: without a `;` that only comments follow."""
    end = len(query)
    rest = len(query)  # From here on there is only space, comments and semicolons.
    for token in reversed(list(_TOKEN.finditer(query))):
        if query[token.end() : rest].strip() or not token[0].startswith((";", "--", "/*")):
            break
        rest = token.start()
        if token[0] == ";":
            end = rest
    return query[:end]


def rewrite(query: str, placeholder: Callable[[str, bool], str]) -> str:
    """Replaces each parameter with `placeholder(name, is_only_compared_with_null)`."""

    def replace(token: re.Match[str]) -> str:
        return placeholder(token["name"], token["null_test"] is not None) if token["name"] else token[0]

    return _TOKEN.sub(replace, query)
