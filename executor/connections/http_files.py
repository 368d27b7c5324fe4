"""The reply to an HTTP request as a file, without the connection's secrets."""

from collections.abc import Callable
from email.message import Message
from email.utils import collapse_rfc2231_value
from urllib.parse import unquote

from executor.connections import charsets
from executor.connections.http_transport import Response
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import too_big_a_result
from executor.sdk import files
from executor.sdk.files import File

# Servers send these for any file, so its name and its first bytes say more.
_VAGUE_TYPES = (files.UNKNOWN_TYPE, "binary/octet-stream", "application/binary", "application/force-download")


def file_in(connection: OpenConnection, response: Response, path: str, deadline: Deadline) -> File | None:
    """`path` is that of the request, which may end in the file's name."""
    if response.status == 204:
        return None
    if len(response.body) > config.max_result_bytes:
        raise too_big_a_result(config.max_result_bytes)
    name = name_of(response, path, connection.scrubber.text)
    declared = connection.scrubber.text(response.headers.get("content-type", "").strip())
    candidates = (declared, declared.partition(";")[0].strip())
    is_vague = candidates[1].lower() in _VAGUE_TYPES
    media_type = None if is_vague else next(filter(files.is_media_type, candidates), None)
    return File(connection.scrubbed_bytes(response.body, deadline), name, media_type)


def _given_name(response: Response, path: str) -> str:
    disposition = response.headers.get("content-disposition", "")
    header = Message()
    header["content-disposition"] = charsets.decode(disposition.encode("latin-1")) or disposition
    try:
        given = [value for key, value in header.get_params([], "content-disposition") if key == "filename"]
        if given:  # A filename* is parsed last, and is the one to prefer.
            return collapse_rfc2231_value(given[-1])
    except (ValueError, TypeError):  # The header is malformed.
        pass
    last_step = unquote(path.rpartition("/")[2])
    return last_step if "." in last_step else ""


def name_of(response: Response, path: str, scrub: Callable[[str], str]) -> str | None:
    return files.safe_name(scrub(_given_name(response, path)))
