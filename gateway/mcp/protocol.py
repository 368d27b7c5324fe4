"""Works out which revision of MCP a request uses, and checks that its headers agree with its body."""

import base64
import contextlib
from typing import Any

from django.http import HttpRequest

NEWEST = "2026-07-28"
# A client of these revisions starts with `initialize`. They are listed from the newest to the oldest.
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_WITHOUT_HEADER = "2025-03-26"  # The specification has servers assume this if a request names no revision.
META_PREFIX = "io.modelcontextprotocol/"

# These error codes come from JSON-RPC, and the last two from MCP.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022


class RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, data: Any = None) -> None:
        self.status = status
        self.document = {"code": code, "message": message}
        if data is not None:
            self.document["data"] = data


def _unsupported(revision: Any) -> RpcError:
    data = {"supported": [NEWEST, *WITH_HANDSHAKE], "requested": revision}
    return RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version.", 400, data)


def meta_of(params: dict[str, Any]) -> dict[str, Any]:
    meta = params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def revision_of(request: HttpRequest, method: str, params: dict[str, Any]) -> str:
    """Returns the revision in which to answer, or raises if the request breaks that revision's rules."""
    header = request.META.get("HTTP_MCP_PROTOCOL_VERSION", "").strip()
    meta = meta_of(params)
    if f"{META_PREFIX}protocolVersion" not in meta and header != NEWEST and method != "server/discover":
        return _handshake_revision(header, method, params)
    required = (f"{META_PREFIX}protocolVersion", f"{META_PREFIX}clientCapabilities")
    if missing := [key for key in required if key not in meta]:
        raise RpcError(INVALID_PARAMS, f"params._meta must have {' and '.join(missing)}.", 400)
    if header != meta[f"{META_PREFIX}protocolVersion"]:
        raise _mismatch("MCP-Protocol-Version")
    if request.META.get("HTTP_MCP_METHOD", "").strip() != method:
        raise _mismatch("Mcp-Method")
    names_a_tool = method == "tools/call" and "name" in params
    if names_a_tool and _decode_header(request.META.get("HTTP_MCP_NAME", "").strip()) != params["name"]:
        raise _mismatch("Mcp-Name")
    if header != NEWEST:
        raise _unsupported(header)
    return NEWEST


def _handshake_revision(header: str, method: str, params: dict[str, Any]) -> str:
    if method == "initialize":
        requested = params.get("protocolVersion")
        return str(requested) if requested in WITH_HANDSHAKE else WITH_HANDSHAKE[0]
    if header and header not in WITH_HANDSHAKE:
        raise _unsupported(header)
    return header or _WITHOUT_HEADER


def _mismatch(header_name: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"The {header_name} header must match the body.", 400)


def _decode_header(value: str) -> str:
    """Decodes the form =?base64?...?=, in which a client sends a value that a header cannot carry."""
    if value.startswith("=?base64?") and value.endswith("?="):
        with contextlib.suppress(ValueError):
            return base64.b64decode(value[len("=?base64?") : -len("?=")], validate=True).decode()
    return value
