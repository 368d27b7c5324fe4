"""Tools and their results in MCP's shapes."""

import bisect
import re
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.connections.providers.base import Answer
from gateway.mcp.protocol import INVALID_PARAMS, NEWEST, RpcError
from gateway.providers.loose_schemas import tidied
from registry import jsontext

_PAGE_SIZE = 1000  # Large, because some clients read only the first page.
_CURSOR = "after:"
# A client checks results with its own validator, which would refuse right ones over these.
_JUDGED_DIFFERENTLY = re.compile(r'"multipleOf":[0-9]+[.e]|\\[pP]\{|\(\?<[A-Za-z]')


def _has_structure(revision: str) -> bool:
    return revision >= "2025-06-18"


def declare(offer: ToolDeclaration, revision: str) -> dict[str, Any]:
    reads, returns = offer.definition.effect == "read", offer.definition.returns
    tool = {
        "name": offer.name,
        "description": offer.description,
        "inputSchema": {"properties": {}} | tidied(offer.parameters),
        "annotations": {"readOnlyHint": reads, "destructiveHint": not reads, "idempotentHint": reads},
    }
    # Before 2026, one schema that is not an object's fails the whole list.
    if (
        isinstance(returns, dict)
        and _has_structure(revision)
        and not _JUDGED_DIFFERENTLY.search(jsontext.dumps(returns))
        and (revision == NEWEST or returns.get("type") == "object")
    ):
        tool["outputSchema"] = tidied(returns)
    return tool


def page_of(offers: dict[str, ToolDeclaration], cursor: Any, revision: str) -> dict[str, Any]:
    """A cursor is a name, so it holds good across processes and while tools come and go."""
    if cursor is not None and not (isinstance(cursor, str) and cursor.startswith(_CURSOR)):
        raise RpcError(INVALID_PARAMS, "This cursor is not one of ours. List again without it.")
    names = list(offers)
    start = bisect.bisect(names, cursor.removeprefix(_CURSOR)) if cursor else 0
    page = names[start : start + _PAGE_SIZE]
    tools = [offers[name].form(revision, lambda offer: declare(offer, revision)) for name in page]
    return {"tools": tools} | ({"nextCursor": _CURSOR + page[-1]} if start + _PAGE_SIZE < len(names) else {})


def result_of(answer: Answer, revision: str) -> dict[str, Any]:
    result: dict[str, Any] = {"content": [{"type": "text", "text": answer.text}], "isError": not answer.ok}
    if answer.ok and _has_structure(revision):
        bare = revision == NEWEST or isinstance(answer.value, dict)
        result["structuredContent"] = answer.value if bare else {"result": answer.value}
    return result
