"""Follows a policy's paths down a value. `*` is any one key or index, and `**` any number of them."""

import functools
import re
from collections.abc import Iterable, Iterator

from executor.kinds.json_paths import keys_of
from executor.redaction.builtin_patterns import Span

# What is left of each path at one place in a value. An empty rest means that the place is redacted.
Rests = frozenset[tuple[str, ...]]

MAX_LENGTH = 500  # Longer keys match only wildcards, and are cut so that the cache of steps stays small.
NO_PATHS: Rests = frozenset()
_QUOTED_OR_BARE = r"""(?:"((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+)|([\w.+-]++)|([\[{]))"""
_OPENING_GROUP = 4
_STRING_OR_BRACKET = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\[\]{}]""")


def _steps(path: str) -> tuple[str, ...]:
    """A leading $, as in JSONPath, stands for the result itself."""
    keys = keys_of(path.strip())
    return tuple(keys[1:] if keys[:1] == ["$"] else keys)


def problem_with(path: str) -> str | None:
    steps = _steps(path)
    if not set(steps) - {"**"}:
        return "Name a part of the result, such as customer.email."
    if ".." in path:
        return "For any depth write **, as in **.email."
    if any("*" in step and step not in ("*", "**") for step in steps):
        return "A wildcard stands for a whole key, as in rows.*.email."
    if re.search(r"""\[(?![0-9]*\]|\*\])""", path):
        return "Brackets hold an index or *. Write a key after a dot, as in rows[0].email."
    return None


def start(paths: Iterable[str], *, at_any_depth: bool = False) -> Rests:
    prefix = ("**",) if at_any_depth else ()
    return _with_skips(prefix + _steps(path) for path in paths)


def _with_skips(rests: Iterable[tuple[str, ...]]) -> Rests:
    """`**` may stand for no key at all."""
    found = set()
    for rest in rests:
        found.add(rest)
        while rest[:1] == ("**",):
            found.add(rest := rest[1:])
    return frozenset(found)


@functools.lru_cache(maxsize=4096)
def _after(rests: Rests, key: str) -> Rests:
    matching = [
        rest[1:] if rest and rest[0] != "**" else rest
        for rest in rests
        if not rest or rest[0] in (key, "*", "**")
    ]
    return _with_skips(matching) if matching else NO_PATHS


def below_key(rests: Rests, key: str) -> Rests:
    """A key with dots, such as a flattened column, also counts as the keys that it is made of."""
    below = _after(rests, key[: MAX_LENGTH + 1])
    if "." in key:
        for part in key.split("."):
            rests = _after(rests, part[: MAX_LENGTH + 1])
        return below | rests
    return below


def below_index(rests: Rests, index: int) -> Rests:
    """A path that goes on with a key applies to each item, as in an HTTP tool's `fields`."""
    passing = {rest for rest in rests if rest and rest[0] != "*"}
    return _after(rests, str(index)) | (passing - _indexed(rests))


def below_any_index(rests: Rests) -> Rests:
    return below_index(rests, 0) | _with_skips(rest[1:] for rest in _indexed(rests))


def _indexed(rests: Rests) -> Rests:
    return frozenset(rest for rest in rests if rest and rest[0].isdecimal())


def names_an_index(rests: Rests) -> bool:
    return bool(_indexed(rests))


class QuotedFields:
    """Finds the value after a path's last key in text that only quotes an object, such as `{'ssn': '078'`."""

    def __init__(self, paths: Iterable[str]) -> None:
        named = ([step for step in _steps(path) if "*" not in step] for path in paths)
        # A number may be a key, or an index into the array under the key before it.
        last = (steps[-2:] if steps[-1].isdecimal() else steps[-1:] for steps in named if steps)
        keys = "|".join(sorted({re.escape(key) for each in last for key in each}))
        self._field = re.compile(rf"""["'](?:{keys})["']\s*+:\s*+{_QUOTED_OR_BARE}""") if keys else None

    def __call__(self, text: str) -> Iterator[Span]:
        end = 0
        while self._field and (match := self._field.search(text, end)):
            assert match.lastindex
            start, end = match.span(match.lastindex)
            if match.lastindex == _OPENING_GROUP:
                end = _end_of_brackets(text, start)
            if start < end:
                yield start, end


def _end_of_brackets(text: str, start: int) -> int:
    """An array or object that is never closed takes the rest of the text."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth == 0:
            return token.end()
    return len(text)
