"""What a change to a toolset, or to a tool in one, means for those who use it."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import QuerySet

from administration.changes import Consequence, Severity
from administration.impact.dependents import Dependents, listed, recent_names
from registry.identity import Identity
from registry.models import CallRecord, Change, Tool, Toolset


def _names(tools: QuerySet[Tool]) -> set[str]:
    return set(tools.values_list("name", flat=True))


def _offered(document: dict[str, Any] | None) -> set[str]:
    if document is None:
        return set()
    return _names(Tool.objects.live().chosen_by(Toolset(tools=document["tools"], tags=document["tags"])))


def of_toolset(actor: Identity, change: Change, dependents: Dependents) -> Iterator[Consequence]:
    name = change.subject
    if change.after:
        yield from _unknown_names(actor, name, change.after["tools"])
    lost = _offered(change.before) - _offered(change.after) if change.before else set()
    if not lost:
        return
    # A record names its key and its door, but not the address that an MCP client used.
    calls = CallRecord.objects.filter(tool__in=lost).exclude(door="nested")
    by_tied_keys = recent_names(calls.filter(key_id__in=Toolset(name=name).tied_keys().values("id")), "tool")
    if by_tied_keys:
        message = (
            f"It no longer has {dependents.readable(by_tied_keys)}, which its keys called in the last 7 days."
        )
        yield Consequence(name, message, from_traffic=True)
    if over_mcp := recent_names(calls.filter(door="mcp"), "tool") - by_tied_keys:
        message = (
            f"Clients of /mcp/{name} lose {dependents.readable(over_mcp)}, "
            "which MCP clients called in the last 7 days, at this address or another."
        )
        yield Consequence(name, message, from_traffic=True)


def _unknown_names(actor: Identity, toolset_name: str, names: list[str]) -> Iterator[Consequence]:
    """A tool that the actor may not see counts as unknown, so that this never tells whether it exists."""
    tools = Tool.objects.live().filter(name__in=names)
    if unknown := set(names) - _names(tools.managed_by(actor) | tools.callable_by(actor)):
        message = f"It names {listed(unknown)}, but you can see no live tool with such a name."
        yield Consequence(toolset_name, message, Severity.NOTE)


def of_member(
    tool: Tool, toolsets: Sequence[Toolset], tags_before: list[str], *, is_live: bool
) -> Iterator[Consequence]:
    """Names the toolsets that a tool, which was live, leaves or joins."""
    before = {toolset.name for toolset in toolsets if toolset.chooses(tool.name, tags_before)}
    after = {toolset.name for toolset in toolsets if is_live and toolset.chooses(tool.name, tool.tags)}
    if left := before - after:
        # A tool is disabled or archived in order to take it away, while a change of tags may not be meant to.
        severity = Severity.BREAKS if is_live else Severity.NOTE
        yield Consequence(tool.name, f"It is no longer offered in {_toolsets(left)}.", severity)
    if joined := after - before:
        yield Consequence(tool.name, f"Its tags put it in {_toolsets(joined)}.", Severity.NOTE)


def _toolsets(names: set[str]) -> str:
    return f"the toolset{'s' if len(names) > 1 else ''} {listed(names)}"
