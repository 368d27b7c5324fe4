"""Rewrites a regular expression that JavaScript accepts as one that the validator accepts."""

import functools
import re

from executor.schemas.check import schema_mistakes

_LITERAL = re.compile(r"/(\^.*|.*\$)/([gimsu]*)", re.DOTALL)
_ESCAPE = r"\\(?:[pPux]\{[^}]*\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|.)"
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\{{[0-9]+(?:,[0-9]*)?\}}|.", re.DOTALL)
_CLASS_ITEM = re.compile(rf"(?P<first>{_ESCAPE}|.)(?:-(?P<last>{_ESCAPE}|.))?", re.DOTALL)
_SET_ESCAPE = re.compile(r"\\[dDsSwWpP]")
_REPLACEMENTS = {"[^]": r"[\s\S]", "[]": r"[^\s\S]", "{": r"\{", "}": r"\}", "]": r"\]"}
# In JavaScript \< and \> are those characters, but the validator would take them for the edges of a word.
_ESCAPES = {r"\<": "<", r"\>": ">", r"\0": r"\x00"}


@functools.lru_cache(maxsize=1024)
def usable_pattern(pattern: str) -> str | None:
    """Return the pattern as it is, or rewritten with the same meaning, or None if neither compiles."""
    if literal := _LITERAL.fullmatch(pattern):  # No text could match /^a$/ with its slashes.
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        pattern = f"(?{flags}){literal[1]}" if flags else literal[1]
    as_written = re.sub(r"\\[\\<>]", lambda escape: _ESCAPES.get(escape[0], escape[0]), pattern)
    rewritten = "".join(map(_rewritten_token, _TOKEN.findall(pattern)))
    compiling = (each for each in (as_written, rewritten) if not schema_mistakes({"pattern": each}, ""))
    return next(compiling, None)


def _rewritten_token(token: str) -> str:
    if token in _REPLACEMENTS:
        return _REPLACEMENTS[token]
    if token.startswith("[") and len(token) > 1:
        opening = "[^" if token.startswith("[^") else "["
        return opening + _CLASS_ITEM.sub(_rewritten_class_item, token[len(opening) : -1]) + "]"
    return _rewritten_escape(token) if len(token) == 2 and token.startswith("\\") else token


def _rewritten_escape(escape: str) -> str:
    """JavaScript lets any sign be escaped. An unknown letter stays, since it may be another dialect's."""
    return _ESCAPES.get(escape) or (escape if escape[1].isalnum() else re.escape(escape[1]))


def _rewritten_class_item(item: re.Match[str]) -> str:
    ends = [_rewritten_class_member(end) for end in item.group("first", "last") if end]
    # A hyphen beside a set such as \w makes no range, and stands for itself.
    return (r"\-" if any(map(_SET_ESCAPE.match, ends)) else "-").join(ends)


def _rewritten_class_member(member: str) -> str:
    if member == r"\b":
        return r"\x08"
    if len(member) == 2:
        return _rewritten_escape(member)
    return f"\\{member}" if member in "[&~-^" else member
