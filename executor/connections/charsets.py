"""Turns the body of a reply into text, by the charsets that someone has named. Nothing is guessed."""

import codecs
import contextlib
from email.message import Message

from executor.sdk.files import File, is_text_type

# The mark of UTF-32 begins like that of UTF-16, so it is looked for first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Python can decode with these, but no document is written in them.
_NOT_CHARSETS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")


def codec_name(charset: str | None) -> str | None:
    """Returns Python's name for a charset, or None if there is no such charset."""
    try:
        name = codecs.lookup(charset or "").name
        "a".encode(name)  # This fails for a codec such as base64.
    except (LookupError, ValueError):
        return None
    return None if name in _NOT_CHARSETS else name


def declared_in(content_type: str) -> str | None:
    if "charset" not in content_type.lower():
        return None
    header = Message()
    header["content-type"] = content_type
    return header.get_content_charset()


def decode(body: bytes, *charsets: str | None) -> str | None:
    """Returns the text, or None if the body is valid neither in one of these charsets nor in UTF-8."""
    named = [name for charset in charsets if charset and (name := codec_name(charset))]
    # Most charsets accept any bytes. So if UTF-8 is named too, it goes first, since it can be ruled out.
    named.sort(key=lambda name: name != "utf-8")
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if body.startswith(mark)]
    for name in (*marked, *named, "utf-8"):
        # As in browsers, Latin-1 means Windows-1252, which has € and quotation marks in place of controls.
        for codec in ("cp1252", name) if name == "iso8859-1" else (name,):
            with contextlib.suppress(UnicodeError):
                return body.decode(codec).removeprefix("\ufeff")
    return None


def text_of(file: File) -> str | None:
    """Returns the content of a file of text: in UTF-8, or else in the charset that its type or its mark names."""
    if (text := file.text) is not None or file.is_text is False or not is_text_type(file.base_type):
        return text
    text = decode(file.data, declared_in(file.media_type))
    return None if text is None or "\0" in text else text
