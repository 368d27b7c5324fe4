"""The table of kinds of connection."""

from typing import Any

from executor.connections.kinds.base import ConnectionKind
from executor.connections.kinds.http import HttpConnectionKind
from executor.connections.kinds.llm import LlmConnectionKind
from executor.connections.kinds.mcp import McpConnectionKind
from executor.connections.kinds.sql import SqlConnectionKind

# The form for a new connection starts with the first kind.
CONNECTION_KINDS: dict[str, ConnectionKind] = {
    kind.name: kind
    for kind in (
        HttpConnectionKind(),
        SqlConnectionKind(),
        McpConnectionKind(),
        LlmConnectionKind(),
    )
}


def kind_of(document: Any) -> ConnectionKind | None:
    """Returns the kind that an unchecked document names, or None if it names no known kind."""
    name = document.get("kind") if isinstance(document, dict) else None
    return CONNECTION_KINDS.get(name) if isinstance(name, str) else None
