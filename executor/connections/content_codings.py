"""Undoes the Content-Encoding of a reply, without holding much more than the size limit."""

import functools
import gzip
import io
import zlib

from executor.core.errors import Failure, printable

# Servers write these for a body that is not compressed at all.
_NO_CODING = ("", "identity", "none", "binary", "7bit", "8bit", "utf-8", "utf8", "aws-chunked")
_MAX_CODINGS = 5


def decompress(body: bytes, content_encoding: str, limit: int) -> bytes:
    """Returns the plain body. If that is longer than the limit, returns only some bytes that are too."""
    listed = [coding.strip() for coding in content_encoding.lower().split(",")]
    codings = [coding for coding in listed if coding not in _NO_CODING]
    if len(codings) > _MAX_CODINGS:
        raise _unreadable(content_encoding)
    for coding in reversed(codings):
        try:
            body = _DECODERS[coding](body, limit) if coding in _DECODERS else _by_httpx(body, limit, coding)
        except (zlib.error, EOFError, gzip.BadGzipFile):
            raise _unreadable(coding) from None
        if len(body) > limit:
            break
    return body


def _unreadable(coding: str) -> Failure:
    message = (
        f"The upstream's reply could not be decompressed. Its Content-Encoding is {printable(coding, 80)}."
    )
    return Failure("upstream_error", message, started=True)


def _gunzip(body: bytes, limit: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)


def _inflate(body: bytes, limit: int) -> bytes:
    """httpx has a decoder for this, but takes a stream that is cut off for a whole one."""
    # Some servers leave out the zlib header that RFC 9110 asks for.
    has_header = len(body) > 1 and body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
    inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    plain = inflater.decompress(body, limit + 1)
    if len(plain) <= limit and (not inflater.eof or inflater.unused_data):
        raise EOFError
    return plain


def _unbrotli(body: bytes, limit: int) -> bytes:
    """httpx takes a cut-off stream of this coding for a whole one too."""
    try:
        import brotli
    except ImportError:
        raise _unreadable("br") from None

    decompressor = brotli.Decompressor()
    try:
        plain: bytes = decompressor.process(body, output_buffer_limit=limit + 1)
    except (brotli.error, TypeError):  # Before version 1.2 it could not limit its output.
        raise _unreadable("br") from None
    if len(plain) <= limit and not decompressor.is_finished():
        raise EOFError
    return plain


_DECODERS = {"gzip": _gunzip, "x-gzip": _gunzip, "deflate": _inflate, "br": _unbrotli}


@functools.cache
def _codings_of_httpx() -> list[str]:
    """It reads zstd where that package is installed, and would pass any other coding through."""
    import httpx2

    client = httpx2.Client(transport=httpx2.BaseTransport(), trust_env=False)
    return client.headers.get_list("accept-encoding", split_commas=True)


def _by_httpx(body: bytes, limit: int, coding: str) -> bytes:
    import httpx2  # Few replies need it, so it is not imported when the server starts.

    if coding not in _codings_of_httpx():
        raise _unreadable(coding)
    response = httpx2.Response(200, headers={"content-encoding": coding}, stream=httpx2.ByteStream(body))
    plain = bytearray()
    try:
        for piece in response.iter_bytes():
            plain += piece
            if len(plain) > limit:
                break
    except httpx2.DecodingError:
        raise _unreadable(coding) from None
    return bytes(plain)
