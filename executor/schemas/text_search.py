"""Finds many strings in a text at once, in time that grows with the text and not with their number."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from executor.core.deadline import Deadline

MIN_LENGTH = 4  # A shorter string is not searched for, because it would hit ordinary words.
# Error messages often quote only the beginning of a long value, so this much of a string counts as a match.
_PREFIX_LENGTH = 20
# Up to this many prefixes, one pass of `str.find` for each is faster than one pass in Python for all.
_MAX_PASSES = 64
_ELLIPSIS = "…"  # `printable` ends a shortened text with this.
_CUT_WINDOW = _PREFIX_LENGTH + 12  # This holds a match that is too short to count, and half of an escape.
_CHARACTERS_BETWEEN_DEADLINE_CHECKS = 65_536


class Span(NamedTuple):
    start: int
    end: int


class TextSearch:
    def __init__(self, strings: Iterable[str], finds_cut_strings: bool = False) -> None:
        """With `finds_cut_strings`, the mere opening of a string is a match where an ellipsis follows soon."""
        self._finds_cut_strings = finds_cut_strings
        self._strings = sorted(string for string in set(strings) if len(string) >= MIN_LENGTH)
        self._prefixes = {string[:_PREFIX_LENGTH] for string in self._strings}
        self._lengths = sorted({len(prefix) for prefix in self._prefixes})
        self._openings = {prefix[:MIN_LENGTH] for prefix in self._prefixes}
        # No text that is shorter than this has a match.
        self.shortest = self._lengths[0] if self._lengths else float("inf")
        if finds_cut_strings and self._lengths:
            self.shortest = MIN_LENGTH

    def spans(self, text: str, deadline: Deadline | None = None) -> list[Span]:
        """Return the places of the matches, in no order. Those of different strings may overlap."""
        spans = list(self._before_ellipses(text)) if self._finds_cut_strings else []
        if len(self._prefixes) > _MAX_PASSES:
            return [*spans, *self._in_one_pass(text, deadline)]
        for prefix in self._prefixes:
            if deadline and len(text) > _CHARACTERS_BETWEEN_DEADLINE_CHECKS:
                deadline.remaining()
            if prefix in text:
                spans += self._of_prefix(prefix, text, deadline)
        return spans

    def _before_ellipses(self, text: str) -> Iterator[Span]:
        """The rest of the match is not compared, since the cut may have fallen inside an escape."""
        searched_to = 0
        while (end := text.find(_ELLIPSIS, searched_to)) >= 0:
            starts = range(max(searched_to, end - _CUT_WINDOW), end - MIN_LENGTH + 1)
            start = next((at for at in starts if text[at : at + MIN_LENGTH] in self._openings), None)
            if start is not None:
                yield Span(start, end)
            searched_to = end + 1

    def _of_prefix(self, prefix: str, text: str, deadline: Deadline | None) -> Iterator[Span]:
        end = 0
        while (start := text.find(prefix, end)) >= 0:
            if deadline:
                deadline.remaining()
            end = self._end_of_match(prefix, text, start)
            yield Span(start, end)

    def _in_one_pass(self, text: str, deadline: Deadline | None) -> Iterator[Span]:
        last_ends: dict[str, int] = {}
        for start in range(len(text) - MIN_LENGTH + 1):
            if deadline and start % _CHARACTERS_BETWEEN_DEADLINE_CHECKS == 0:
                deadline.remaining()
            if text[start : start + MIN_LENGTH] not in self._openings:
                continue
            for length in self._lengths:
                prefix = text[start : start + length]
                if prefix in self._prefixes and start >= last_ends.get(prefix, 0):
                    last_ends[prefix] = self._end_of_match(prefix, text, start)
                    yield Span(start, last_ends[prefix])

    def _end_of_match(self, prefix: str, text: str, start: int) -> int:
        """Return how far the text goes on like any of the strings that begin with the prefix."""
        length = len(prefix)
        if length < _PREFIX_LENGTH:
            return start + length
        while True:  # The window doubles, so that a short match of a very long string is cheap.
            window = text[start : start + 2 * length]
            # In sorted order, the string that shares the most with the window is next to it.
            place = bisect.bisect(self._strings, window)
            neighbours = self._strings[max(place - 1, 0) : place + 1]
            shared = max(_shared_length(window, string) for string in neighbours)
            if shared < 2 * length:
                return start + shared
            length = shared


def _shared_length(text: str, other: str) -> int:
    """Return the length of the beginning that two strings have in common."""
    lengths = range(1, min(len(text), len(other)) + 1)
    return bisect.bisect(lengths, False, key=lambda length: text[:length] != other[:length])
