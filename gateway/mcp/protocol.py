"""Which revision a request speaks, and whether its envelope is sound."""

import base64
import contextlib
from typing import Any

from django.http import HttpRequest

NEWEST = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26")
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
HEADER_MISMATCH, UNSUPPORTED_VERSION = -32020, -32022
META = "io.modelcontextprotocol/"


class RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, data: Any = None) -> None:
        self.status = status
        self.document = {"code": code, "message": message} | ({} if data is None else {"data": data})


def _unsupported(revision: Any) -> RpcError:
    data = {"supported": [NEWEST, *WITH_HANDSHAKE], "requested": revision}
    return RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version.", 400, data)


def revision_of(request: HttpRequest, method: str, params: dict[str, Any]) -> str:
    header = request.META.get("HTTP_MCP_PROTOCOL_VERSION", "").strip()
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    if f"{META}protocolVersion" not in meta and header != NEWEST and method != "server/discover":
        if method == "initialize":
            return (
                str(params["protocolVersion"])
                if params.get("protocolVersion") in WITH_HANDSHAKE
                else WITH_HANDSHAKE[0]
            )
        if header and header not in WITH_HANDSHAKE:
            raise _unsupported(header)
        return header or WITH_HANDSHAKE[-1]
    if missing := [META + key for key in ("protocolVersion", "clientCapabilities") if META + key not in meta]:
        raise RpcError(INVALID_PARAMS, f"params._meta must have {' and '.join(missing)}.", 400)
    echoes = {"MCP-Protocol-Version": (header, meta[f"{META}protocolVersion"])}
    echoes["Mcp-Method"] = (request.META.get("HTTP_MCP_METHOD", "").strip(), method)
    if method == "tools/call" and "name" in params:
        echoes["Mcp-Name"] = (_decoded(request.META.get("HTTP_MCP_NAME", "").strip()), params["name"])
    for name, (sent, expected) in echoes.items():
        if sent != expected:
            raise RpcError(HEADER_MISMATCH, f"The {name} header must match the body.", 400)
    if header != NEWEST:
        raise _unsupported(header)
    return NEWEST


def _decoded(value: str) -> str:
    if value.startswith("=?base64?") and value.endswith("?="):
        with contextlib.suppress(ValueError):
            return base64.b64decode(value[9:-2], validate=True).decode()
    return value
