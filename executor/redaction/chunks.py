"""Redacts the chunks of a streaming tool. Chunks of text that follow each other count as one text."""

import bisect
import itertools
import re
from typing import Any

from executor.redaction import paths
from executor.redaction.builtin_patterns import Span, emails
from executor.redaction.redactor import REDACTED, Redactor, merged, parsed_json, with_markers

# While a tool is streaming, a match that is split over chunks is found if it is no longer than this.
HELD_CHARACTERS = 320
# Read backwards, each of these is the end of a text that may yet become an address, or a card number or an IBAN.
_REVERSED_OPEN_ENDS = (
    re.compile(r"[\w\u0300-\u036f.+%'@\\&#;-]*+"),
    re.compile(r"(?:[^\n.,;:]{0,70}[0-9])?[A-Za-z]{0,2}"),
)


def _is_text(chunk: Any) -> bool:
    return isinstance(chunk, str) and parsed_json(chunk) is None


def redact_chunks(redactor: Redactor, chunks: list[Any], first_index: int = 0) -> list[Any]:
    """Returns as many chunks as it is given."""
    redacted: list[Any] = []
    for is_text, run in itertools.groupby(chunks, _is_text):
        for chunk in _redact_as_one(redactor, list(run)) if is_text else run:
            rests = paths.below_index(redactor.policy.from_root, first_index + len(redacted))
            redacted.append(redactor.result(chunk, rests))
    return redacted


def _redact_as_one(redactor: Redactor, texts: list[str]) -> list[str]:
    """The marker stands in the chunk in which a match begins, and the rest of the match is left out."""
    if len(texts) == 1:
        return texts
    starts = [0, *itertools.accumulate(map(len, texts))]
    parts: list[list[Span]] = [[] for _ in texts]
    continues = [False] * len(texts)
    for start, end in _spans_over(redactor, texts, starts):
        first = index = bisect.bisect(starts, start) - 1
        while starts[index] < end:
            parts[index].append((max(start - starts[index], 0), min(end, starts[index + 1]) - starts[index]))
            continues[index] |= index > first
            index += 1
    redacted = []
    for text, spans, is_continued in zip(texts, parts, continues, strict=True):
        own = redactor.spans(text) if spans else []
        marked = with_markers(text, spans + own)
        has_own_marker = is_continued and any(start <= spans[0][1] for start, _ in own)
        redacted.append(marked.removeprefix(REDACTED) if is_continued and not has_own_marker else marked)
    return redacted


def _spans_over(redactor: Redactor, texts: list[str], starts: list[int]) -> list[Span]:
    whole = "".join(texts)
    spans = list(redactor.policy.quoted_fields(whole))
    for find in redactor.policy.finders:
        spans += _emails_over(whole, texts, starts) if find is emails else find(whole)
    return merged(spans)


def _emails_over(whole: str, texts: list[str], starts: list[int]) -> list[Span]:
    """An address that is complete within one chunk does not take the next chunk's first word into its domain."""
    complete_ends = [
        end
        for text, end in zip(texts, starts[1:], strict=True)
        if any(span[1] == len(text) for span in emails(text))
    ]
    spans = []
    for start, end in emails(whole):
        inside = complete_ends[bisect.bisect(complete_ends, start) : bisect.bisect(complete_ends, end)]
        spans.append((start, inside[-1] if inside else end))
    return spans


class ChunkBuffer:
    """Holds back each chunk of text until what follows cannot make it part of a match."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._held: list[Any] = []
        self._held_size = 0  # Each chunk counts as one character more, so that empty ones count too.
        self._next_look = 0
        self._released = 0

    def add(self, chunk: Any) -> list[Any]:
        """Returns the chunks that can be sent now, redacted."""
        self._held.append(chunk)
        if not (self._redactor.policy.finders and _is_text(chunk)):
            return self.flush()
        self._held_size += len(chunk) + 1
        if self._held_size < self._next_look:
            return []
        return self._release(self._count_settled())

    def flush(self) -> list[Any]:
        return self._release(len(self._held))

    def _count_settled(self) -> int:
        whole = "".join(self._held)
        starts = [0, *itertools.accumulate(map(len, self._held))]
        open_length = HELD_CHARACTERS
        if not self._redactor.policy.has_expressions:
            backwards = whole[-HELD_CHARACTERS:][::-1]
            ends = _REVERSED_OPEN_ENDS[: 1 if self._redactor.policy.finders == [emails] else 2]
            open_length = max(match.end() for end in ends if (match := end.match(backwards)))
        count = max(bisect.bisect(starts, len(whole) - open_length) - 1, 0)
        for start, end in reversed(_spans_over(self._redactor, self._held, starts) if count else []):
            if start < starts[count] < end:
                count = bisect.bisect(starts, start) - 1
        return count

    def _release(self, count: int) -> list[Any]:
        chunks = redact_chunks(self._redactor, self._held[:count], self._released)
        self._released += count
        del self._held[:count]
        self._held_size = sum(len(chunk) + 1 for chunk in self._held)
        # Looking only after it has grown by a share keeps the work linear, however much is held.
        self._next_look = self._held_size * 5 // 4 if self._held_size > HELD_CHARACTERS // 2 else 0
        return chunks
