"""Replaces the parts of a JSON value or a text that a policy names."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from executor.redaction import paths
from executor.redaction.builtin_patterns import BUILT_IN, SMALLEST_CARD, Span
from executor.redaction.expressions import Expression
from executor.redaction.paths import NO_PATHS, Rests
from executor.schemas.text_search import MIN_LENGTH, TextSearch
from executor.sdk.files import File, Image, is_file_name
from registry import jsontext
from registry.redaction import RedactionPolicy

Finder = Callable[[str], Iterable[Span]]

REDACTED = "[redacted]"
_MARKER = re.compile(re.escape(REDACTED))
_OPENS_JSON = re.compile(r"\ufeff?\s*+[\[{]")
# Text without any of these holds no JSON, no quoted field and no match of a built-in pattern.
_WORTH_READING = re.compile(r"[@&:\[{0-9]")
_MAX_LEVELS_OF_JSON_TEXT = 8
# Read backwards, this is a word and the groups of a card number or an IBAN that may have led up to it.
_REVERSED_CUT_MATCH = re.compile(r"""[^\s"'=:,(]*+(?: (?:[A-Z0-9]{3,6}+))*+""")
_LONGEST_CUT_MATCH = 80
_MAX_REMEMBERED_KEYS, _LONGEST_REMEMBERED_KEY = 500, 64


@functools.lru_cache(maxsize=512)
def finder_for(pattern: str) -> Finder:
    """Raises ValueError for an expression that cannot be used."""
    return BUILT_IN.get(pattern.strip().lower()) or Expression(pattern)


class CompiledPolicy:
    def __init__(self, policies: frozenset[RedactionPolicy]) -> None:
        listed = [path for policy in policies for path in policy.paths]
        self.finders = list({finder_for(pattern) for policy in policies for pattern in policy.patterns})
        self.has_expressions = not set(self.finders) <= set(BUILT_IN.values())
        self.from_root = paths.start(listed)
        self.at_any_depth = paths.start(listed, at_any_depth=True)
        self.quoted_fields = paths.QuotedFields(listed)
        # A tool's results repeat the same few keys. For each that holds no match, this has the paths below it.
        self.plain_keys: dict[tuple[Rests, str], Rests] = {}

    def spans(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for find in self.finders:
            spans += find(text)
        return spans

    def at_key(self, rests: Rests, key: str) -> tuple[list[Span], Rests]:
        """The matches in a key, and what is left of the paths below it."""
        if (below := self.plain_keys.get((rests, key))) is not None:
            return [], below
        spans, below = self.spans(key), rests and paths.below_key(rests, key)
        if not spans and len(key) <= _LONGEST_REMEMBERED_KEY:
            if len(self.plain_keys) >= _MAX_REMEMBERED_KEYS:
                self.plain_keys.clear()
            self.plain_keys[rests, key] = below
        return spans, below


@functools.lru_cache(maxsize=512)
def compiled(*policies: RedactionPolicy) -> CompiledPolicy:
    return CompiledPolicy(frozenset(policies))


class Redactor:
    """Redacts the values of one call, and remembers what it found at the paths. It never changes its input.

    Redacting a value again changes nothing more, unless a pattern matches only beside a marker.
    """

    def __init__(self, policy: CompiledPolicy, known: Iterable[str] = ()) -> None:
        """`known` has values that were found at a path earlier."""
        self.policy = policy
        self.removed = set(known)
        self.removed_files: set[File] = set()
        self._repeats: frozenset[str] = frozenset()
        self._shortest_repeat = math.inf
        self._repeat_search: TextSearch | None = None
        self._reads_every_number = policy.has_expressions

    def result(self, value: Any, rests: Rests | None = None) -> Any:
        """Paths start at the value's root, unless `rests` says where in a result it stands."""
        try:
            return self._value(value, self.policy.from_root if rests is None else rests, 0)
        except RecursionError:
            return REDACTED

    def related(self, value: Any) -> Any:
        """For a value of another shape, such as arguments. Paths apply at any depth."""
        return self.result(value, self.policy.at_any_depth)

    def message(self, text: str) -> str:
        """For an error, which may have been cut short in the middle of a match."""
        redacted: str = self.related(text)
        if "…" in redacted and (self.policy.finders or self._repeats):
            return with_markers(redacted, list(_before_ellipses(redacted)))
        return redacted

    def look_for_repeats(self) -> None:
        """From now on, what has been found at the paths is redacted wherever it turns up."""
        if len(self.removed) > len(self._repeats):
            self._repeats, self._repeat_search = frozenset(self.removed), None
            self._shortest_repeat = min(map(len, self._repeats))
            self._reads_every_number |= any(value.lstrip("-")[:1].isdigit() for value in self._repeats)

    def spans(self, text: str) -> list[Span]:
        spans = self.policy.spans(text)
        return [*spans, *self._repeats_in(text)] if len(text) >= self._shortest_repeat else spans

    def _repeats_in(self, text: str) -> Sequence[Span]:
        if self._repeat_search is None:
            self._repeat_search = TextSearch(form for value in self._repeats for form in _forms(value))
        return self._repeat_search.spans(text)

    def _value(self, value: Any, rests: Rests, level: int) -> Any:
        if () in rests:
            self._remember(value)
            return REDACTED
        if isinstance(value, str):
            if (
                self.policy.has_expressions
                or len(value) >= self._shortest_repeat
                or _WORTH_READING.search(value)
            ):
                return self._text(value, rests, level)
            return value
        if isinstance(value, (int, float)):
            if self._reads_every_number or abs(value) >= SMALLEST_CARD:
                return REDACTED if self._is_matching_number(value) else value
            return value
        if not (rests or self.policy.finders or self._repeats):
            return value
        if isinstance(value, dict):
            return self._object(value, rests, level)
        if isinstance(value, (list, tuple)):
            if rests and paths.names_an_index(rests):
                return [
                    self._value(item, paths.below_index(rests, index), level)
                    for index, item in enumerate(value)
                ]
            below = rests and paths.below_index(rests, 0)
            return [self._value(item, below, level) for item in value]
        if isinstance(value, File):
            return self.file(value)
        return REDACTED if value is not None and self._is_matching_number(value) else value

    def _is_matching_number(self, number: Any) -> bool:
        may_match = self.policy.has_expressions or not -SMALLEST_CARD < number < SMALLEST_CARD
        if isinstance(number, bool) or not (may_match or self._repeats):
            return False
        digits = _as_text(number)
        return digits in self._repeats or bool(may_match and self.policy.spans(digits))

    def _object(self, value: dict[str, Any], rests: Rests, level: int) -> dict[str, Any]:
        redacted = {}
        count = 1
        plain_keys = self.policy.plain_keys
        for key, item in value.items():
            if len(key) < self._shortest_repeat and (below := plain_keys.get((rests, key))) is not None:
                redacted[key] = self._value(item, below, level)
                continue
            spans, below = self.policy.at_key(rests, key)
            if len(key) >= self._shortest_repeat:
                spans = [*spans, *self._repeats_in(key)]
            shown = key
            if spans:
                name = shown = with_markers(key, spans)
                while shown in redacted or (name != key and shown in value):  # No entry may replace another.
                    count += 1
                    shown = f"{name} ({count})"
            redacted[shown] = self._value(item, below, level)
        return redacted

    def _text(self, text: str, rests: Rests, level: int) -> str:
        if not (rests or self.policy.finders or self._repeats):
            return text
        if ("{" in text or "[" in text) and (parsed := parsed_json(text)) is not None:
            if level == _MAX_LEVELS_OF_JSON_TEXT:
                return REDACTED
            redacted = self._value(parsed, rests, level + 1)
            if redacted != parsed:
                return _as_json(redacted)
            rests = NO_PATHS
        spans = self.spans(text)
        if rests and ":" in text:
            spans += self.policy.quoted_fields(text)
        return with_markers(text, spans) if spans else text

    def file(self, file: File) -> File:
        """Only a file of text is read."""
        name, uri = (label and with_markers(label, self.spans(label)) for label in (file.name, file.uri))
        text = file.text
        data = file.data if text is None else self.result(text).encode()
        if (data, name, uri) == (file.data, file.name, file.uri) or isinstance(file, Image):
            return file
        if uri and uri != file.uri:  # Clients parse an address, and may refuse brackets in it.
            uri = uri.replace(REDACTED, quote(REDACTED))
        return File(
            data, name if is_file_name(name) else None, file.media_type, uri=uri, is_text=file.is_text
        )

    def _remember(self, value: Any) -> None:
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                if len(item) >= MIN_LENGTH and item != REDACTED:
                    self.removed.add(item)
            elif isinstance(item, (dict, list, tuple)):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, File):
                self.removed_files.add(item)
            elif item is not None and not isinstance(item, bool):
                pending.append(_as_text(item))


def parsed_json(text: str) -> Any:
    """The object or array that the text holds, or None."""
    if not _OPENS_JSON.match(text):
        return None
    try:
        return jsontext.loads_exactly(text.removeprefix("\ufeff"), allow_control_characters=True)
    except (ValueError, RecursionError):
        return None


def _as_json(value: Any) -> str:
    """JSON inside text may hold NaN or half of a surrogate pair, as a result itself cannot."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode("utf-8", "backslashreplace").decode()


def _as_text(scalar: Any) -> str:
    return str(int(scalar) if isinstance(scalar, float) and scalar.is_integer() else scalar)


def _forms(value: str) -> set[str]:
    """The value as it is, and as JSON and a URL have it."""
    if value.isascii() and value.isalnum():
        return {value}
    return {value, json.dumps(value)[1:-1], quote(value, safe="", errors="replace")}


def _before_ellipses(text: str) -> Iterator[Span]:
    for ellipsis in re.finditer("…", text):
        end = ellipsis.start()
        match = _REVERSED_CUT_MATCH.match(text[max(end - _LONGEST_CUT_MATCH, 0) : end][::-1])
        if match and match[0]:
            yield end - len(match[0]), end


def merged(spans: Iterable[Span]) -> list[Span]:
    """The spans in order, with those that overlap or touch made into one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def with_markers(text: str, spans: Sequence[Span]) -> str:
    if not spans:
        return text
    if REDACTED in text:  # A pattern may match a part of an earlier marker.
        spans = [*spans, *(marker.span() for marker in _MARKER.finditer(text))]
    if len(spans) == 1:
        [(start, end)] = spans
        return text[:start] + REDACTED + text[end:]
    kept = []
    position = 0
    for start, end in merged(spans):
        kept.append(text[position:start])
        position = end
    return REDACTED.join([*kept, text[position:]])
