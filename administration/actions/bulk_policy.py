"""Changes the policy of many tools in one step: all of them, or none."""

from collections.abc import Collection
from typing import Any, NamedTuple

from django.utils import timezone

from administration.actions import policy
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from executor.core.errors import (
    Detail,
    Failure,
    invalid_definition,
    invalid_input,
    mistake,
    printable,
    summarize,
)
from registry.identity import Identity
from registry.models import Role, Tool
from registry.models.audit import PART_OF
from registry.names import TOOL_NAME

_SELECTORS = ("names", "tag")
_ROLE_FIELDS = ("roles", "role_rate_limits", "owner")
_MAX_PROBLEMS_IN_MESSAGE = 20


class BulkChange(NamedTuple):
    changed: list[str]
    unchanged: list[str]  # These were as the request wants them already.


def set_policies(actor: Identity, request: Any) -> BulkChange:
    """Apply a `documents.BULK_POLICY` request. A refusal names every tool that stands in its way."""
    require_somewhere(actor, "set_policy", "Changing the policy of tools")
    if mistakes := documents.mistakes_in(request, documents.BULK_POLICY) or _contradictions(request):
        raise invalid_input(mistakes)
    with changing():
        if mistakes := _unknown_roles(request):
            raise invalid_definition(mistakes)
        tools = _named(actor, request["names"]) if "names" in request else _tagged(actor, request["tag"])
        changes = {tool: policy.policy_changes(tool, _wanted_policy(tool, request)) for tool in tools}
        _refuse_problems(actor, request.get("names", ()), changes)
        changes = {tool: fields for tool, fields in changes.items() if fields}
        _save_and_log(actor, request, changes)
    return BulkChange([tool.name for tool in changes], [tool.name for tool in tools if tool not in changes])


def _contradictions(request: dict[str, Any]) -> list[Detail]:
    mistakes = []
    if ("names" in request) == ("tag" in request):
        mistakes.append(mistake("names", "Choose the tools by either names or tag."))
    if not any(value for field, value in request.items() if field not in _SELECTORS):
        mistakes.append(mistake("", "Say what to change: roles or tags to add or remove, or a policy."))
    for field in ("roles", "tags"):
        removed = {
            name.casefold() if field == "tags" else name for name in request.get(f"remove_{field}", ())
        }
        mistakes += [
            mistake(f"remove_{field}", f"'{printable(name, 80)}' cannot be both added and removed.")
            for name in request.get(f"add_{field}", ())
            if (name.casefold() if field == "tags" else name) in removed
        ]
    return mistakes


def _unknown_roles(request: dict[str, Any]) -> list[Detail]:
    """A misspelt role to remove is a mistake too, since the real one would keep its access unnoticed."""
    fields = request.get("policy", {})
    return policy.role_mistakes(
        {field: request.get(field, ()) for field in ("add_roles", "remove_roles")}
        | {f"policy.{field}": fields.get(field, ()) for field in ("roles", "role_rate_limits")}
        | {"policy.owner": [] if fields.get("owner") is None else [fields["owner"]]}
    )


def _named(actor: Identity, names: list[str]) -> list[Tool]:
    visible = Tool.objects.managed_by(actor) | Tool.objects.callable_by(actor)
    named = visible.filter(name__in=list(filter(TOOL_NAME.fullmatch, names)))
    return list(named.select_related("owner").prefetch_related("roles").order_by("name"))


def _tagged(actor: Identity, tag: str) -> list[Tool]:
    visible = Tool.objects.current().managed_by(actor) | Tool.objects.callable_by(actor)
    # The database searches the text of the list, in which a tag such as a comma matches too much.
    candidates = visible.tagged(tag).values_list("name", "tags")
    names = [name for name, tags in candidates if tag.casefold() in map(str.casefold, tags)]
    if not names:
        raise invalid_input([mistake("tag", f"None of your tools has the tag '{tag}'.")])
    if len(names) > documents.MAX_BULK_TOOLS:
        message = (
            f"It is on {len(names):,} tools. Change at most {documents.MAX_BULK_TOOLS:,} at once, by names."
        )
        raise invalid_input([mistake("tag", message)])
    return _named(actor, names)


def _wanted_policy(tool: Tool, request: dict[str, Any]) -> dict[str, Any]:
    wanted: dict[str, Any] = tool.policy() | request.get("policy", {})
    roles = {*wanted["roles"], *request.get("add_roles", ())}.difference(request.get("remove_roles", ()))
    removed = {tag.casefold() for tag in request.get("remove_tags", ())}
    tags = [tag for tag in wanted["tags"] if tag.casefold() not in removed]
    for tag in request.get("add_tags", ()):
        if tag.casefold() not in map(str.casefold, tags):
            tags.append(tag)
    return wanted | {"roles": roles, "tags": tags}


def _refuse_problems(actor: Identity, names: Collection[str], changes: dict[Tool, dict[str, Any]]) -> None:
    """The error's code is the first that applies of those which a change to one tool could get."""
    found = {tool.name for tool in changes}
    problems: dict[str, list[Detail]] = {"unknown_tool": [], "forbidden": [], "invalid_definition": []}
    for name in dict.fromkeys(names):
        if name not in found:
            problems["unknown_tool"].append(mistake(printable(name, 80), "No such tool is available to you."))
    for tool, fields in changes.items():
        if not tool.is_managed_by(actor):  # A mere caller is not told who owns it.
            problems["forbidden"].append(mistake(tool.name, "You may call it, but not set its policy."))
            continue
        try:
            require(actor, "set_policy", tool.owner_name, "Changing it")
            policy.require_policy_rights(actor, tool, fields)
        except Failure as failure:
            problems["forbidden"].append(mistake(tool.name, failure.message))
        else:
            problems["invalid_definition"] += _mistakes_in(tool, fields)
    if details := [detail for each in problems.values() for detail in each]:
        message = f"No tool was changed. {summarize(details[:_MAX_PROBLEMS_IN_MESSAGE])}"
        if len(details) > _MAX_PROBLEMS_IN_MESSAGE:
            message += f" There are {len(details) - _MAX_PROBLEMS_IN_MESSAGE:,} more."
        raise Failure(next(code for code in problems if problems[code]), message, details=details)


def _mistakes_in(tool: Tool, fields: dict[str, Any]) -> list[Detail]:
    # That the roles exist has been checked once for all the tools.
    mistakes = policy.policy_mistakes(tool, _without(fields, _ROLE_FIELDS), {})
    mistakes += policy.changed_rule_mistakes(tool, fields)
    for field in ("roles", "tags"):
        most = documents.POLICY_FIELDS[field]["maxItems"]
        if len(fields.get(field, ())) > most:
            mistakes.append(mistake(field, f"It would have {len(fields[field]):,}, and may have {most:,}."))
    return [mistake(f"{tool.name}.{each['path']}", each["message"]) for each in mistakes]


def _save_and_log(actor: Identity, request: dict[str, Any], changes: dict[Tool, dict[str, Any]]) -> None:
    """Log the step, and then each tool's part of it, which is what the tool's history and its team are shown."""
    link = {}
    if len(changes) > 1:
        asked = request | {"names": [tool.name for tool in changes]}
        step = log_change(actor, "policy", "tools", f"{len(changes):,} tools", None, asked)
        link = {PART_OF: step and step.pk}
    now = timezone.now()
    for tool, fields in changes.items():
        before = tool.policy()
        policy.apply_policy(tool, _without(fields, ["roles"]))
        tool.revision += 1
        tool.updated_at = now
        tool.save(update_fields=[*_without(fields, ["roles"]), "function_missing", "revision", "updated_at"])
        log_change(actor, "policy", "tool", tool.name, before, link | before | fields)
    _replace_roles({tool.pk: fields["roles"] for tool, fields in changes.items() if "roles" in fields})


def _replace_roles(roles_by_tool: dict[int, list[str]]) -> None:
    """Setting them tool by tool would take most of the time for which the change holds its lock."""
    grant = Tool.roles.through
    role_ids = dict(Role.objects.values_list("name", "pk"))
    grant.objects.filter(tool__in=list(roles_by_tool)).delete()
    grant.objects.bulk_create(
        grant(tool_id=tool_id, role_id=role_ids[name])
        for tool_id, names in roles_by_tool.items()
        for name in names
    )


def _without(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
