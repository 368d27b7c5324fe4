"""Converts tools and their results to MCP's formats."""

import bisect
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.connections.providers.base import Answer
from executor.redaction.schemas import widened_schema
from gateway.mcp.content import blocks_for
from gateway.mcp.protocol import INVALID_PARAMS, NEWEST, RpcError
from gateway.mcp.schemas import input_schema, output_schema

_PAGE_SIZE = 1000  # This is large, because some clients read only the first page.
_CURSOR_PREFIX = "after:"


def _has_structured_content(revision: str) -> bool:
    return revision >= "2025-06-18"


def declare(declaration: ToolDeclaration, revision: str) -> dict[str, Any]:
    """Returns a tool's entry in the result of tools/list."""
    read_only = declaration.definition.effect == "read"
    returns = widened_schema(declaration.definition.returns, declaration.redact)
    tool = {
        "name": declaration.name,
        "description": declaration.description,
        "inputSchema": input_schema(declaration.parameters, revision),
        "annotations": {
            "readOnlyHint": read_only,
            "destructiveHint": not read_only,
            "idempotentHint": read_only,
        },
    }
    # Before the 2026 revision, a client rejects the whole list if one outputSchema does not describe an object.
    if (
        isinstance(returns, dict)
        and _has_structured_content(revision)
        and (revision == NEWEST or returns.get("type") == "object")
    ):
        tool["outputSchema"] = output_schema(returns)
    return tool


def page_of(declarations: dict[str, ToolDeclaration], cursor: Any, revision: str) -> dict[str, Any]:
    """Returns one page of tools/list. A cursor holds a name, so it works in any process and survives changes."""
    if cursor is not None and not (isinstance(cursor, str) and cursor.startswith(_CURSOR_PREFIX)):
        raise RpcError(INVALID_PARAMS, "This cursor is not one of ours. List again without it.")
    names = list(declarations)
    start = bisect.bisect(names, cursor.removeprefix(_CURSOR_PREFIX)) if cursor else 0
    page = names[start : start + _PAGE_SIZE]
    tools = [
        declarations[name].form(revision, lambda declaration: declare(declaration, revision)) for name in page
    ]
    if start + _PAGE_SIZE < len(names):
        return {"tools": tools, "nextCursor": _CURSOR_PREFIX + page[-1]}
    return {"tools": tools}


def result_of(
    answer: Answer, revision: str, call_id: str = "", *, has_returns: bool = False
) -> dict[str, Any]:
    """Returns the result of tools/call."""
    if answer.attachments:
        content = blocks_for(answer, revision, call_id)
        # Some clients show a model only the structured content, which would hide a lone file from it.
        is_structured = has_returns or (answer.attachments.is_structured and not answer.is_one_file)
    else:
        content = [{"type": "text", "text": answer.text}]
        is_structured = answer.ok
    result: dict[str, Any] = {"content": content, "isError": not answer.ok}
    if is_structured and _has_structured_content(revision):
        needs_no_wrapper = revision == NEWEST or isinstance(answer.value, dict)
        result["structuredContent"] = answer.value if needs_no_wrapper else {"result": answer.value}
    return result
