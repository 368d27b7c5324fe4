"""Tells webhooks what a check of an MCP server has newly found."""

from collections.abc import Sequence

from executor.alerts import events, outbox
from executor.alerts.outbox import MAX_LISTED, Alert
from registry.models import Tool

_MAX_NAMED = 10


def announce(connection_name: str, changed: Sequence[Tool], vanished: Sequence[Tool]) -> None:
    """The alert has only Toolcrib's names for the tools, since the server's new text is not to be trusted yet."""
    for webhook in outbox.listeners(events.UPSTREAM_CHANGED) if changed or vanished else ():
        own_changed, own_vanished = (
            sorted(tool.name for tool in tools if webhook.owner_id in (None, tool.owner_id))
            for tools in (changed, vanished)
        )
        if own_changed or own_vanished:
            outbox.enqueue(webhook, _alert(connection_name, own_changed, own_vanished))


def _alert(connection_name: str, changed: list[str], vanished: list[str]) -> Alert:
    findings = [
        f"{verb} {_named(names)}"
        for verb, names in (("has changed", changed), ("no longer lists", vanished))
        if names
    ]
    return Alert(
        events.UPSTREAM_CHANGED,
        f"The MCP server {connection_name} {', and '.join(findings)}. Nothing is published until a person does so.",
        {
            "connection": connection_name,
            "count": len(changed) + len(vanished),
            "changed": changed[:MAX_LISTED],
            "vanished": vanished[:MAX_LISTED],
        },
        url=outbox.page_url(f"/tools/{(changed or vanished)[0]}"),
    )


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
