"""What the last check of an MCP server found, less what people have since dealt with."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from administration.actions.connections import find_connection
from administration.changes import require_somewhere
from administration.import_export.mcp import checking
from executor.connections.kinds.mcp import McpConnectionKind
from executor.core.errors import Failure
from registry.identity import Identity
from registry.models import Connection, McpCheck, Tool


class ChangedTool(NamedTuple):
    name: str
    published_version: int
    draft_version: int | None  # It may be running as a canary.
    problem: str | None  # This says why the change has no draft.


@dataclass(frozen=True)
class Findings:
    connection: str
    checked_at: datetime | None
    error: str | None  # The server could not be asked, so the rest is from an earlier check.
    changed: list[ChangedTool]
    vanished: list[str]  # These are names of tools here.
    new: list[str]  # These are the server's names.

    @property
    def needs_attention(self) -> bool:
        return bool(self.error or self.changed or self.vanished or self.new)

    def document(self) -> dict[str, Any]:
        checked_at = self.checked_at and self.checked_at.isoformat()
        return vars(self) | {"checked_at": checked_at, "changed": [tool._asdict() for tool in self.changed]}


def check_now(actor: Identity, connection_name: str, host: str = "") -> Findings:
    checking.check(_mcp_connection(actor, connection_name), actor, host)
    return last_findings(actor, connection_name)


def last_findings(actor: Identity, connection_name: str) -> Findings:
    connection = _mcp_connection(actor, connection_name)
    stored = McpCheck.objects.filter(connection=connection).first() or McpCheck(connection=connection)
    return _findings(actor, stored, may_use_connection=True)


def needing_attention(actor: Identity) -> list[Findings]:
    """The findings that concern this person's tools, or the connections that they may import from."""
    if not actor.may_somewhere("edit_tools", "manage_connections"):
        return []
    checks = list(McpCheck.objects.select_related("connection").defer("seen").order_by("connection__name"))
    usable = set(Connection.objects.usable_by(actor).values_list("pk", flat=True)) if checks else set()
    found = (_findings(actor, check, may_use_connection=check.connection_id in usable) for check in checks)
    return [findings for findings in found if findings.needs_attention]


def _mcp_connection(actor: Identity, name: str) -> Connection:
    if not actor.may_somewhere("manage_connections"):
        require_somewhere(actor, "edit_tools", "Checking a server for changes")
    connection = find_connection(actor, name)
    if connection.kind != McpConnectionKind.name:
        raise Failure(
            "invalid_input", f"{name} is of kind {connection.kind}. Only an MCP server has tools to check."
        )
    return connection


def _findings(actor: Identity, check: McpCheck, *, may_use_connection: bool) -> Findings:
    names = [*check.changed, *check.vanished]
    tools = (
        Tool.objects.managed_by(actor).current().filter(name__in=names).select_related("published", "latest")
    )
    changed, vanished = [], []
    for tool in tools.order_by("name") if names else ():
        spec = tool.shown.written["spec"]
        if spec.get("connection") != check.connection.name:
            continue
        # Publishing the draft, edited or not, replaces these digests.
        if (
            (change := check.changed.get(tool.name))
            and tool.published
            and spec.get("imported") == change["imported"]
        ):
            waiting = tool.draft or tool.canary_version
            draft = waiting.number if waiting and not change["problem"] else None
            changed.append(ChangedTool(tool.name, tool.published.number, draft, change["problem"]))
        if tool.enabled and tool.name in check.vanished and spec.get("tool") == check.vanished[tool.name]:
            vanished.append(tool.name)
    return Findings(
        connection=check.connection.name,
        checked_at=check.checked_at,
        error=check.error if may_use_connection and check.error else None,
        changed=changed,
        vanished=vanished,
        new=check.new if may_use_connection else [],
    )
