"""Compiles the regular expressions of rules and of redaction. RE2 is imported for the first one."""

import functools
import re
from typing import Any

from executor.core.errors import printable

_MAX_INSTRUCTIONS = 10_000  # At worst, RE2 takes a step for each of these at each character.
_UNSUPPORTED = {
    "Lookahead and lookbehind": re.compile(r"\(\?<?[=!]"),
    "Backreferences": re.compile(r"\\[1-9]|\(\?P="),
}


@functools.lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError, with the reason in words for the pattern's author."""
    try:
        import re2
    except ImportError:  # It has no build for some systems, where `make run` leaves it out.
        raise ValueError(
            "A regular expression needs the package google-re2, which is not installed."
        ) from None

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(_reason(error.args[0].decode(errors="replace"))) from None
    if compiled.programsize > _MAX_INSTRUCTIONS:
        raise ValueError("It is too large to be matched quickly. Lower its counts, or split it.")
    return compiled


def _reason(error: str) -> str:
    for feature, syntax in _UNSUPPORTED.items():
        if syntax.match(error.partition(": ")[2]):
            return f"{feature} cannot be matched in linear time. Write the expression without them."
    return f"Not a regular expression in RE2's syntax: {printable(error, 200)}."
