"""A policy's own regular expressions. RE2 matches them, and never backtracks."""

import re
import time
from collections.abc import Iterator

from executor.core.errors import printable
from executor.redaction.builtin_patterns import Span

_MAX_INSTRUCTIONS = 10_000  # At worst, RE2 takes a step for each of these at each character.
_UNSUPPORTED = {
    "Lookahead and lookbehind": re.compile(r"\(\?<?[=!]"),
    "Backreferences": re.compile(r"\\[1-9]|\(\?P="),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_SECONDS_FOR_TEXT, _SECONDS_PER_CHARACTER, _SECONDS_PER_MATCH = 0.02, 1e-6, 50e-6
_MATCHES_BETWEEN_CHECKS = 16


class Expression:
    def __init__(self, pattern: str) -> None:
        """Raises ValueError, with the reason in words for the policy's author."""
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = True
        try:
            self._compiled = re2.compile(pattern, options)
        except re2.error as error:
            raise ValueError(_reason(error.args[0].decode(errors="replace"))) from None
        if self._compiled.programsize > _MAX_INSTRUCTIONS:
            raise ValueError("It is too large to be matched quickly. Lower its counts, or split it.")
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


def _reason(error: str) -> str:
    for feature, syntax in _UNSUPPORTED.items():
        if syntax.match(error.partition(": ")[2]):
            return f"{feature} cannot be matched in linear time. Write the expression without them."
    return f"Not a regular expression in RE2's syntax: {printable(error, 200)}."
