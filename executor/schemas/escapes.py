"""Undoes the escapes of URLs, JSON and HTML, so that a text can be recognised however it was encoded.

Encoders differ over which characters they escape, so the encoded forms of a text are too many to list.
"""

import html
import io
import re
import sys
from collections.abc import Iterable, Iterator

from executor.core.deadline import Deadline

_PERCENT = "%(?:25)?"  # A URL may have been encoded twice.
_UNICODE = r"\\++u"  # JSON within JSON doubles the backslash.
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"{_PERCENT}[c-fC-F]{_HEX}(?:{_PERCENT}[89abAB]{_HEX}){{1,3}}"  # The bytes of one character in UTF-8.
    rf"|{_PERCENT}{_HEX}{{2}}"
    rf"|{_UNICODE}[dD][89abAB]{_HEX}{{2}}{_UNICODE}[dD][c-fC-F]{_HEX}{{2}}"  # A surrogate pair.
    rf"|{_UNICODE}{_HEX}{{4}}"
    rf"|&#0*+[0-9]{{1,7}};|&#[xX]0*+{_HEX}{{1,6}};|&(?:amp|lt|gt|quot|apos);"
    r"|\\++"
)


def normalized(text: str) -> str:
    """Return the text in lower case, with a space for each plus sign, and without backslashes."""
    # Only this letter gets longer in lower case, which would shift the positions after it.
    return text.replace("\u0130", "i").lower().replace("+", " ").replace("\\", "")


def unescaped(text: str, deadline: Deadline | None = None) -> str:
    """Return the text with each escape replaced by its character, and then normalized."""
    if "%" not in text and "\\" not in text and "&" not in text:
        return normalized(text)
    written = io.StringIO()
    position = 0
    for escape in _escapes(text, deadline):
        written.write(text[position : escape.start()] + _meaning(escape[0]))
        position = escape.end()
    written.write(text[position:])
    return normalized(written.getvalue())


def original_positions(text: str, positions: Iterable[int], deadline: Deadline | None) -> dict[int, int]:
    """Map positions in `unescaped(text)` to those in `text`."""
    originals = {}
    escapes = _escapes(text, deadline)
    escape = next(escapes, None)
    shift = 0
    for position in sorted(positions):
        while escape and escape.start() < position + shift:
            shift += len(escape[0]) - len(_meaning(escape[0]))
            escape = next(escapes, None)
        originals[position] = position + shift
    return originals


def _escapes(text: str, deadline: Deadline | None) -> Iterator[re.Match[str]]:
    for escape in _ESCAPE.finditer(text):
        if deadline:
            deadline.remaining()
        yield escape


def _meaning(escape: str) -> str:
    """Return the one character that an escape stands for, or nothing if that is a backslash."""
    if escape.startswith("%"):
        digits = "".join(byte[-2:] for byte in escape.split("%"))
        character = bytes.fromhex(digits).decode(errors="replace")[0]
    elif escape.startswith("\\"):
        character = bytes.fromhex(escape.replace("\\", "").replace("u", "")).decode("utf-16-be", "replace")
    elif escape.startswith("&#"):
        digits = escape[2:-1].lower()
        code_point = int(digits[1:], 16) if digits.startswith("x") else int(digits.lstrip("0"))
        character = chr(min(code_point, sys.maxunicode))
    else:
        character = html.unescape(escape)
    return "" if character == "\\" else character
