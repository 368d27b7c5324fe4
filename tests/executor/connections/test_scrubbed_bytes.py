"""A connection's secrets are masked in the bytes of a file."""

import pytest

from executor.connections.open_connection import ConnectionAddress, ConnectionCredential, OpenConnection


def scrubbed(data: bytes, secret: str = "s3cret<kéy>") -> bytes:
    credential = ConnectionCredential({"api_key": secret})
    connection = OpenConnection("files", "http", ConnectionAddress("https://example.com"), credential, 1)
    return connection.scrubbed_bytes(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_secret_is_masked_without_moving_what_follows(encoding):
    data = b"\xff\xfe" + "key: s3cret<kéy>, end".encode(encoding)
    masked = scrubbed(data)
    assert len(masked) == len(data)
    assert masked[2:].decode(encoding).replace("*", "") == "key: , end"


def test_a_secret_with_escapes_is_masked_in_text():
    assert scrubbed(b"<p>s3cret&lt;k&#233;y&gt;</p>") == b"<p>[masked]</p>"


def test_a_secret_that_an_encoding_cannot_write_masks_nothing_else():
    data = b"\xff" + b"?" * 20
    assert scrubbed(data, "пароль" * 2) == data
