"""Replies that are compressed, in ways that were asked for or not."""

import gzip
import zlib

import brotli
import pytest

from executor.connections.content_codings import decompress
from executor.core.errors import Failure
from tests.upstream import reply

TEXT = b"a reply " * 100


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("X-GZIP", gzip.compress(TEXT, mtime=0)),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT, wbits=-zlib.MAX_WBITS)),
        ("deflate, identity,gzip", gzip.compress(zlib.compress(TEXT), mtime=0)),
        ("br", brotli.compress(TEXT)),
        ("UTF-8", TEXT),
    ],
    ids=["gzip", "deflate", "bare deflate", "two codings", "br", "no coding"],
)
def test_a_known_coding_is_undone(coding, body):
    assert decompress(body, coding, 1000) == TEXT


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("br", TEXT),
        ("zstd", TEXT),
        ("compress", TEXT),
        ("gzip", TEXT),
        ("deflate", zlib.compress(TEXT)[:-6]),
        ("deflate", zlib.compress(TEXT) * 2),
        ("br", brotli.compress(TEXT)[:-1]),
    ],
    ids=["br", "zstd", "unknown", "mislabelled", "cut off", "followed by more", "br cut off"],
)
def test_what_cannot_be_decompressed_is_an_error_that_names_the_coding(coding, body):
    with pytest.raises(Failure, match=f"Content-Encoding is {coding}"):
        decompress(body, coding, 1000)


def test_decompression_stops_at_the_limit():
    assert len(decompress(gzip.compress(zlib.compress(bytes(10**6))), "deflate, gzip", 5000)) == 5001


def test_brotli_is_read_whole_up_to_the_limit_and_stops_soon_after():
    packed = brotli.compress(bytes(10**7), quality=1)
    assert decompress(packed, "br", 10**7) == bytes(10**7)
    assert 5000 < len(decompress(packed, "br", 5000)) < 10**5


def test_a_coding_on_each_of_two_lines(api, upstream):
    upstream.answers(reply(body=gzip.compress(zlib.compress(b"[1]")), Content_Encoding=["deflate", "gzip"]))
    assert api.call(api.payment_tool(upstream), {"cents": 1}).result == [1]


def test_a_write_whose_reply_cannot_be_read_may_have_happened(api, upstream):
    upstream.answers(reply(201, b"\x1f\x9d", Content_Encoding="compress"))
    assert "may have happened" in api.call(api.payment_tool(upstream), {"cents": 1}).error["message"]


def test_an_error_keeps_its_status_if_its_body_cannot_be_read(api, upstream):
    upstream.answers(reply(404, b"\x1f\x9d", Content_Encoding="compress"))
    assert api.call(api.payment_tool(upstream), {"cents": 1}).refusal == (424, "not_found")
