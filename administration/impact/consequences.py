"""Works out what a change breaks, by comparing the change log's `before` with the registry as it now is.

This runs inside the change's transaction, so it needs to know nothing of the action that made the change.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from administration.actions.dependencies import missing_connections
from administration.changes import Consequence, Severity
from administration.impact import toolsets
from administration.impact.dependents import Dependents, counted, listed, recent_callers, recent_tools
from administration.publishing.compatibility import find_breakage
from registry.identity import Identity
from registry.models import Caller, Change, Connection, Environment, ProviderLink, Role, Tool, ToolVersion


def consequences_of(actor: Identity, changes: Iterable[Change]) -> Iterator[Consequence]:
    first_changes: dict[tuple[str, str], Change] = {}
    for change in changes:
        first_changes.setdefault((change.subject_type, change.subject), change)
    deletes_a_role = any(
        subject_type == "role" and change.action == "delete"
        for (subject_type, _), change in first_changes.items()
    )
    dependents = Dependents(actor)
    tools = Tool.objects.with_details().in_bulk(
        [
            name
            for (subject_type, name), change in first_changes.items()
            if subject_type == "tool" and change.before
        ],
        field_name="name",
    )
    for (subject_type, name), change in first_changes.items():
        if subject_type == "role":
            yield from _of_role(change)
        elif subject_type == "connection" and change.after is not None:
            yield from _of_saved_connection(change, dependents)
        elif subject_type == "toolset":
            yield from toolsets.of_toolset(actor, change, dependents)
        elif change.before is None:
            continue  # Nothing can depend on what has just been created.
        elif subject_type == "tool":
            yield from _of_tool(actor, tools[name], change.before, dependents, deletes_a_role=deletes_a_role)
        elif subject_type == "caller":
            yield from _of_caller(actor, change)
        elif subject_type == "connection":
            yield from _of_deleted_connection(name)
        elif subject_type == "environment" and change.after is None:
            yield from _of_deleted_environment(name)


def _of_tool(
    actor: Identity, tool: Tool, logged: dict[str, Any], dependents: Dependents, *, deletes_a_role: bool
) -> Iterator[Consequence]:
    published = tool.published and tool.published.number
    # A change of the policy alone may log only a part of the tool.
    before: dict[str, Any] = (
        tool.policy() | {"published_version": published, "archived": bool(tool.archived_at)} | logged
    )
    was_live = before["published_version"] and before["enabled"] and not before["archived"]
    is_live = published and tool.enabled and not tool.archived_at
    lost_roles = set(before["roles"]) - set(tool.policy()["roles"])
    newly_needs_key = tool.requires_auth and not before["requires_auth"]
    if was_live and not is_live:
        yield from dependents.of(tool, "will fail without it")
        yield from _locked_out(actor, tool, Severity.BREAKS)
    elif was_live and (lost_roles or newly_needs_key):
        yield from _locked_out(actor, tool, Severity.BREAKS if deletes_a_role else Severity.NOTE)
    if was_live and (not is_live or before["tags"] != tool.tags):
        yield from toolsets.of_member(tool, dependents.toolsets, before["tags"], is_live=bool(is_live))

    canary = tool.canary_version
    earlier_canary = before.get("canary", {}).get("version")
    if canary and "published_version" in logged and canary.number != earlier_canary:
        yield from _going_live(tool, canary)
    if earlier_canary and not canary and published not in (earlier_canary, before["published_version"]):
        yield Consequence(tool.name, f"Version {earlier_canary}, a canary, is stopped and withdrawn by this.")

    if tool.published and published != before["published_version"]:
        if before["published_version"]:
            replaced = tool.versions.get(number=before["published_version"])
            yield from _of_new_version(actor, tool, replaced, dependents)
        yield from _going_live(tool, tool.shown)
        if (draft := before.get("draft_version")) not in (None, published) and tool.draft is None:
            message = (
                f"Version {draft}, a draft, is set aside. Its edits do not go live, and stay under Versions."
            )
            yield Consequence(tool.name, message, Severity.SETS_DRAFT_ASIDE)


def _of_new_version(
    actor: Identity, tool: Tool, replaced: ToolVersion, dependents: Dependents
) -> Iterator[Consequence]:
    breakage = find_breakage(tool.name, replaced, tool.shown)
    for message in breakage.schema_changes:
        yield Consequence(tool.name, message)
    if breakage.refused_calls:
        yield Consequence(tool.name, breakage.refusals, from_traffic=True)
        if _may_name_callers(actor, tool) and breakage.callers != {actor.name}:
            yield Consequence(tool.name, f"They came from {listed(breakage.callers)}.", from_traffic=True)
    if breakage.schema_changes:
        yield from dependents.of(tool, "may need the same change", directly=True)


def _going_live(tool: Tool, version: ToolVersion) -> Iterator[Consequence]:
    if failed := tool.failed_canary(version.digest):
        yield Consequence(tool.name, f"This brings back a canary that Toolcrib rolled back. {failed.reason}")
    yield from _missing_dependencies(tool, version)


def _missing_dependencies(tool: Tool, version: ToolVersion) -> Iterator[Consequence]:
    """A version can go live without these: by a rollback, or if a tool that it calls is disabled or a draft."""
    plan = version.parsed_plan
    live = Tool.objects.live().filter(name__in=plan.tools).values_list("name", flat=True)
    if missing := set(plan.tools).difference(live):
        yield Consequence(tool.name, f"It calls {listed(missing)}, which nobody can call now.")
    for name in missing_connections(plan.connections):
        yield Consequence(tool.name, f"It needs the connection {name}, which does not exist.")
    if plan.environment and not Environment.objects.named(plan.environment).exclude(build_id="").exists():
        yield Consequence(
            tool.name, f"It needs the environment {plan.environment}, which has no working build."
        )
    for connection in Connection.objects.filter(name__in=plan.writes_to):
        if not connection.is_writable:
            yield Consequence(
                tool.name, f"It writes to the connection {connection.name}, which is not writable."
            )


def _may_name_callers(actor: Identity, tool: Tool) -> bool:
    return actor.may("read_audit", tool.owner_name) or actor.may_everywhere("manage_access")


def _locked_out(actor: Identity, tool: Tool, severity: Severity) -> Iterator[Consequence]:
    """Names those who have called the tool lately, and no longer may."""
    names = [
        identity.name
        for identity in recent_callers(tool)
        if not Tool.objects.callable_by(identity).filter(pk=tool.pk).exists()
    ]
    if names:
        who = listed(names) if _may_name_callers(actor, tool) else counted(names, "caller")
        message = f"It was called in the last 7 days by {who}, who can then no longer call it."
        yield Consequence(tool.name, message, severity, from_traffic=True)


def _of_caller(actor: Identity, change: Change) -> Iterator[Consequence]:
    name, before, after = change.subject, change.before, change.after
    if before["enabled"] and not (after and after["enabled"]) and (tools := recent_tools(name)):
        what = listed(tools) if actor.may_everywhere("read_audit") else counted(tools, "tool")
        message = f"It called {what} in the last 7 days, and can then call nothing."
        yield Consequence(name, message, from_traffic=True)
    if after and name == actor.name and before["has_password"]:
        if not Caller.objects.get(name=name).has_usable_password():
            yield Consequence(
                name, "This takes away your own password. You are signed out, and cannot sign in again."
            )
        elif after.get("password_changed"):
            yield Consequence(name, "This replaces your own password, and signs you out of other browsers.")


def _of_role(change: Change) -> Iterator[Consequence]:
    if change.after is None:
        if holders := change.before["callers"]:
            yield Consequence(change.subject, f"It is held by {listed(holders)}, who lose what it grants.")
        return
    if change.before and (removed := set(change.before["groups"]).difference(change.after["groups"])):
        others = ProviderLink.objects.filter(is_confirmed=True).exclude(caller__roles__name=change.subject)
        others = others.exclude(caller__group_roles__name=change.subject)
        members = others.values_list("caller__name", "groups")
        if losers := {name for name, groups in members if not removed.isdisjoint(groups)}:
            yield Consequence(
                change.subject, f"It was held through a group by {listed(losers)}, who lose it."
            )
    added = set(change.after["connections"]).difference(change.before["connections"] if change.before else ())
    for name in missing_connections(added):
        message = f"There is no connection named {name}. The role may use any that gets this name later."
        yield Consequence(change.subject, message, Severity.NOTE)


def _of_saved_connection(change: Change, dependents: Dependents) -> Iterator[Consequence]:
    name = change.subject
    if count := change.after.get("accounts_disconnected"):
        people = "1 person's account is" if count == 1 else f"{count:,} people's accounts are"
        yield Consequence(
            name, f"{people} disconnected by this, because tokens never go to a new address or client."
        )
    was_writable = bool(change.before and change.before.get("writable"))
    if change.after.get("writable") and not was_writable:
        roles = [role.name for role in Role.objects.all() if name in role.connections]
        if roles:
            message = (
                f"Editors who hold {listed(roles)} may use it, and can then make tools that change its data."
            )
            yield Consequence(name, message, Severity.NOTE)
    elif was_writable and not change.after.get("writable"):
        writers = {
            version.tool
            for version in ToolVersion.objects.using_connection(name)
            if version.is_in_use and name in version.parsed_plan.writes_to
        }
        if names := dependents.readable({tool.name for tool in writers}):
            yield Consequence(name, f"It is written to by {names}, whose statements will be refused.")
        for tool in sorted(writers, key=lambda tool: tool.name):
            if dependents.readable({tool.name}) == tool.name:  # Another team's tool is not named.
                yield from dependents.of(tool, "will fail with it")


def _of_deleted_connection(name: str) -> Iterator[Consequence]:
    """No live tool or draft uses it, or it could not have been deleted."""
    if versions := ToolVersion.objects.using_connection(name):
        count = counted(versions, "earlier or archived version")
        yield Consequence(name, f"It is used by {count}, which can then be neither called nor brought back.")


def _of_deleted_environment(name: str) -> Iterator[Consequence]:
    """No live tool or draft uses it, or it could not have been deleted."""
    if versions := ToolVersion.objects.using_environment(name).values("pk"):
        count = counted(versions, "earlier or archived version")
        yield Consequence(name, f"It is used by {count}, which can then be neither called nor brought back.")
