"""What an MCP server says of its tools, and the definitions that are made from that."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from executor.catalog.accounts import personal_connections
from executor.catalog.lookup import current_catalog
from executor.connections.kinds.mcp import McpConnectionKind
from executor.connections.mcp.connection import McpConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.guards import accounts
from executor.schemas.subschemas import map_subschemas
from registry.identity import Identity

_FIELDS = ("description", "parameters", "returns")
_ACCEPTED_HINT = (
    "read_only"  # `spec.imported` ends in this word if the tool reads because its server said so.
)


@dataclass(frozen=True)
class ListedTool:
    name: str
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any] | None
    read_only_hint: bool
    needs_task: bool  # The server runs it only as one of MCP's tasks.

    @property
    def digest(self) -> str:
        """This changes with anything that a person may have read in a preview."""
        return _digest(vars(self))

    def imported(self, *, is_hint_accepted: bool) -> str:
        """The value of `spec.imported`. Each field has a digest, so that a change replaces only what it concerns."""
        words = [self._word_for(name) for name in _FIELDS]
        return " ".join([*words, _ACCEPTED_HINT] if is_hint_accepted and self.read_only_hint else words)

    def differs_from(self, spec: dict[str, Any]) -> bool:
        """A tool that was not imported has its author's own description and schemas, so it never differs."""
        return "imported" in spec and spec["imported"] != self.imported(is_hint_accepted=_accepted_hint(spec))

    def definition(
        self, connection: str, earlier: dict[str, Any] | None, *, accept_hint: bool
    ) -> dict[str, Any]:
        """Lays what the server has changed over an earlier definition, which keeps all other edits."""
        definition = dict(earlier or {"kind": "mcp", "spec": {}, "effect": "write"})
        seen = definition["spec"].get("imported", "").split()
        definition |= {name: getattr(self, name) for name in _FIELDS if self._word_for(name) not in seen}
        had_accepted = _accepted_hint(definition["spec"])
        if accept_hint and self.read_only_hint:
            definition["effect"] = "read"
        elif had_accepted and not self.read_only_hint:
            definition |= {"effect": "write", "cache": None}
        imported = self.imported(is_hint_accepted=accept_hint or had_accepted)
        return definition | {"spec": {"connection": connection, "tool": self.name, "imported": imported}}

    def _word_for(self, name: str) -> str:
        return f"{name}:{_digest(getattr(self, name))[:12]}"


def _accepted_hint(spec: dict[str, Any]) -> bool:
    return _ACCEPTED_HINT in spec.get("imported", "").split()


def _digest(value: Any) -> str:
    """The keys are sorted, because some servers order them anew at each start."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def list_tools(connection_name: str, actor: Identity, host: str = "") -> dict[str, ListedTool]:
    """Asks the server, over the session that calls use. Of two tools with one name, the first counts.

    Where each person has an account of their own, it uses the actor's. `host` is for the link to connect that.
    """
    catalog = current_catalog()
    connection = catalog.connection(connection_name, McpConnectionKind.name)
    if connection_name in personal_connections(catalog):
        connection = accounts.own_connection(catalog, actor, actor.fixed_user_id, connection_name, host)
    assert isinstance(connection, McpConnection)
    deadline = Deadline(McpConnectionKind.probe_seconds)
    listed: dict[str, ListedTool] = {}
    try:
        with connection.scrubbing_failures():
            for tool in connection.client.list_tools(deadline):
                description = (tool.description or "").strip() or tool.title or tool.name
                name, description, parameters, returns = connection.scrubbed(
                    [tool.name, description, _without_headers(tool.input_schema), tool.output_schema],
                    deadline,
                )
                hint = bool(tool.annotations and tool.annotations.read_only_hint)
                needs_task = bool(tool.execution and tool.execution.task_support == "required")
                listed.setdefault(name, ListedTool(name, description, parameters, returns, hint, needs_task))
    except TimeoutError:
        message = f"The server did not list its tools within {McpConnectionKind.probe_seconds} s."
        raise Failure("timeout", message, fault="upstream", started=True) from None
    except Failure as failure:
        if failure.code == "authorization_required":
            raise accounts.authorization_required(actor, connection_name, host) from None
        # A tool's caller is not told why a system is unreachable, but whoever builds on it needs to know.
        if failure.code == "unavailable" and failure.traceback:
            failure.message = printable(f"The server cannot be reached. {failure.traceback}", 1000)
        raise
    return listed


def _without_headers(schema: Any) -> Any:
    """`x-mcp-header` concerns the way to that server. Passed on, it would oblige Toolcrib to check such headers."""
    if not isinstance(schema, dict):
        return schema
    kept = {keyword: value for keyword, value in schema.items() if keyword != "x-mcp-header"}
    try:
        return map_subschemas(kept, _without_headers)
    except (AttributeError, TypeError):  # It is no valid schema, which the tool's checks will explain.
        return kept
