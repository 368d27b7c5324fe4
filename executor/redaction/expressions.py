"""A policy's own regular expressions. RE2 matches them, and never backtracks."""

import re
import time
from collections.abc import Iterator

from executor.redaction.builtin_patterns import Span
from executor.schemas.re2_patterns import compile_pattern

_SURROGATE = re.compile("[\ud800-\udfff]")
_SECONDS_FOR_TEXT, _SECONDS_PER_CHARACTER, _SECONDS_PER_MATCH = 0.02, 1e-6, 50e-6
_MATCHES_BETWEEN_CHECKS = 16


class Expression:
    def __init__(self, pattern: str) -> None:
        """Raises ValueError, with the reason in words for the policy's author."""
        self._compiled = compile_pattern(pattern)
        if self._compiled.search(""):
            raise ValueError("It matches empty text. Make it need a character, as with + in place of *.")

    def __call__(self, text: str) -> Iterator[Span]:
        """One search is linear, but with `a.*z|a` every search reads to the end of the text.

        So the searches share an allowance of processor time. Once that is spent, the rest counts as a match.
        """
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        began = None
        for count, match in enumerate(self._compiled.finditer(text), 1):
            start, end = match.span()
            if start < end:
                yield start, end
            if count % _MATCHES_BETWEEN_CHECKS == 0:
                began = began or time.thread_time()
                allowed = _SECONDS_FOR_TEXT + len(text) * _SECONDS_PER_CHARACTER + count * _SECONDS_PER_MATCH
                if time.thread_time() - began > allowed and end < len(text):
                    yield end, len(text)
                    return
