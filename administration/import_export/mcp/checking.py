"""Looks for changes in MCP servers' tools. A change becomes a draft, so no model reads it until it is published."""

import time
from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.utils import timezone

from administration.actions import tools
from administration.import_export.mcp import alerts
from administration.import_export.mcp.listing import ListedTool, list_tools
from executor.catalog.lookup import current_catalog
from executor.connections.kinds.mcp import McpConnectionKind
from executor.core.config import config
from executor.core.errors import Failure, printable
from executor.kinds import KINDS
from executor.kinds.mcp import McpKind
from registry.identity import MCP_CHECK, Identity
from registry.models import Connection, McpCheck, Tool, ToolVersion

_NO_ACCOUNT = (
    "This server is checked with the account of whoever last imported from it or checked it, "
    "and that account can no longer be used. Check it now to use yours."
)


def check_due_servers() -> None:
    """Every process runs this. The one that moves a server's time forward makes the check."""
    now = time.time()
    connections = Connection.objects.filter(kind=McpConnectionKind.name)
    for connection in connections.exclude(mcp_check__due_at__gt=now):
        McpCheck.objects.get_or_create(connection=connection)
        due = McpCheck.objects.filter(connection=connection, due_at__lte=now)
        # A server that no tool uses is left alone, so that a stdio server is not started for nothing.
        if due.update(due_at=time.time() + config.mcp_check_seconds) and _tools_on(connection):
            check(connection)


def check(connection: Connection, actor: Identity | None = None, host: str = "") -> None:
    """Drafts what has changed, and stores what was found. If the server cannot be asked, the last findings stay.

    The periodic check has no actor.
    """
    stored, _ = McpCheck.objects.get_or_create(connection=connection)
    try:
        listed = list_tools(connection.name, actor or _last_importer(stored), host)
    except Failure as failure:
        if failure.code in ("authorization_required", "forbidden"):
            if actor:  # This says nothing about the server, so it is not stored for others to see.
                raise
            failure.message = _NO_ACCOUNT
        _update(connection, error=printable(failure.message, 1000))
        return
    in_use = _tools_on(connection)
    changed = {}
    for tool in in_use:
        spec = tool.shown.written["spec"]
        if upstream := listed.get(spec["tool"]):
            problem = _draft_changes(tool, upstream, connection.name)
            if upstream.differs_from(spec):
                changed[tool.name] = {"imported": spec["imported"], "problem": problem}
    seen = list(listed) if stored.seen is None else stored.seen
    imported = {tool.shown.written["spec"]["tool"] for tool in in_use}
    vanished = {
        tool.name: name for tool in in_use if (name := tool.shown.written["spec"]["tool"]) not in listed
    }
    with transaction.atomic():
        if known := McpCheck.objects.select_for_update().filter(connection=connection).first():
            alerts.announce(
                connection.name,
                changed=[tool for tool in in_use if tool.name in changed and _is_news(tool, known, changed)],
                vanished=[tool for tool in in_use if tool.name in vanished.keys() - known.vanished.keys()],
            )
        _update(
            connection,
            error="",
            account_of=actor.caller_id if actor else stored.account_of_id,
            seen=seen,
            new=sorted(listed.keys() - imported - set(seen)),
            changed=changed,
            vanished=vanished,
        )


def _is_news(tool: Tool, known: McpCheck, changed: dict[str, Any]) -> bool:
    """A tool that the server changes a second time has the same finding, but this check has drafted it anew."""
    is_drafted_anew = tool.versions.filter(pk__gt=tool.latest_id, created_by=MCP_CHECK.name).exists()
    return is_drafted_anew or known.changed.get(tool.name) != changed[tool.name]


def _last_importer(stored: McpCheck) -> Identity:
    """The periodic check borrows a person's account only while they may still use the connection."""
    if stored.account_of and (person := current_catalog().caller(stored.account_of.name)):
        may_use = Connection.objects.usable_by(person).filter(pk=stored.connection_id).exists()
        return person if may_use else MCP_CHECK
    return MCP_CHECK


def note_seen(connection: Connection, names: Collection[str], actor: Identity) -> None:
    """Only the tools that the server adds after this count as new."""
    McpCheck.objects.get_or_create(
        connection=connection, defaults={"due_at": time.time() + config.mcp_check_seconds}
    )
    McpCheck.objects.filter(connection=connection).update(
        seen=list(names), new=[], account_of=actor.caller_id
    )


def _update(connection: Connection, **fields: Any) -> None:
    McpCheck.objects.filter(connection=connection).update(checked_at=timezone.now(), **fields)


def _tools_on(connection: Connection) -> list[Tool]:
    return [
        version.tool
        for version in ToolVersion.objects.using_connection(connection.name)
        if version.pk == (version.tool.published_id or version.tool.latest_id)
        and not version.tool.archived_at
        and isinstance(KINDS.get(version.kind), McpKind)
    ]


def _draft_changes(tool: Tool, upstream: ListedTool, connection_name: str) -> str | None:
    """Saves a draft unless the tool has the right one already. Returns why it could not, if so."""
    # There is nothing to compare a draft with yet, so its author would publish the server's new text unwarned.
    if not tool.published:
        return None
    newest = tool.next_to_edit.written["spec"]
    if (newest.get("connection"), newest.get("tool")) != (connection_name, upstream.name):
        return "Its draft is for another tool or connection, and was left alone."
    if not upstream.differs_from(newest):
        return None
    definition = upstream.definition(connection_name, _last_by_a_person(tool).written, accept_hint=False)
    try:
        tools.save_tool(MCP_CHECK, tool.name, definition, draft=True, revision=tool.revision)
    except Failure as failure:
        return printable(failure.message, 1000)
    return None


def _last_by_a_person(tool: Tool) -> ToolVersion:
    """A draft starts from this, so that a change which the server takes back leaves no trace in it."""
    if tool.draft is None:
        return tool.next_to_edit
    later = tool.versions.filter(number__gt=tool.shown.number, kind=tool.draft.kind, withdrawn_at=None)
    return later.exclude(created_by=MCP_CHECK.name).order_by("number").last() or tool.shown
