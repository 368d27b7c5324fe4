"""A tool's policy says who may call it and how often. A change applies at once and makes no version."""

from collections.abc import Collection, Mapping
from typing import Any

from administration.changes import require
from administration.publishing import documents, rule_checks
from administration.publishing.redaction import redaction_mistakes
from executor.core.errors import Detail, mistake, printable
from registry.identity import Identity
from registry.models import Role, Tool
from registry.names import ROLE_NAME
from registry.redaction import RedactionPolicy


def policy_changes(tool: Tool, document: dict[str, Any]) -> dict[str, Any]:
    """Return the document's policy fields that differ from the tool's. They must be well formed."""
    wanted = {field: document[field] for field in documents.POLICY_FIELDS if field in document}
    if "roles" in wanted:
        wanted["roles"] = sorted(set(wanted["roles"]))
    if "tags" in wanted:
        wanted["tags"] = list(dict.fromkeys(wanted["tags"]))
    if (redact := wanted.get("redact")) is not None:
        lists = {name: list(dict.fromkeys(redact.get(name, ()))) for name in RedactionPolicy._fields}
        wanted["redact"] = lists if any(lists.values()) else None
    current = tool.policy()
    return {field: value for field, value in wanted.items() if value != current[field]}


def require_policy_rights(actor: Identity, tool: Tool, changes: dict[str, Any]) -> None:
    """Raise `forbidden` unless the actor may set the policy, for the present owner and for a new one."""
    if changes:
        require(actor, "set_policy", tool.owner_name, f"Changing {', '.join(changes)}")
    if "owner" in changes:
        require(actor, "set_policy", changes["owner"], "Handing a tool over")


def role_mistakes(roles_by_field: Mapping[str, Collection[str]]) -> list[Detail]:
    """Return a mistake for each role that does not exist. `roles_by_field` holds the names in each field."""
    wanted = {name for names in roles_by_field.values() for name in names if ROLE_NAME.fullmatch(name)}
    known = set(Role.objects.filter(name__in=wanted).values_list("name", flat=True))
    return [
        mistake(field, f"There is no role named '{printable(name, 80)}'. Create it first.")
        for field, names in roles_by_field.items()
        for name in names
        if name not in known
    ]


def policy_mistakes(tool: Tool, changes: dict[str, Any], document: dict[str, Any]) -> list[Detail]:
    """Return what would be wrong with the tool's policy after these changes, taken from this document."""
    roles_by_field = {field: changes.get(field, ()) for field in ("roles", "role_rate_limits")}
    if changes.get("owner") is not None:
        roles_by_field["owner"] = [changes["owner"]]
    redact = changes.get("redact") or {}
    roles_by_field["redact.except_roles"] = redact.get("except_roles", ())
    mistakes = role_mistakes(roles_by_field) + redaction_mistakes(redact)
    policy = tool.policy() | changes
    # A malformed limit is in the document but not in `changes`, and has been reported already.
    has_rate_limit = policy["rate_limit"] or document.get("rate_limit")
    if not policy["requires_auth"] and not has_rate_limit:
        mistakes.append(
            mistake("rate_limit", "A tool that anyone may call needs a rate limit, such as 60/minute.")
        )
    return mistakes


def changed_rule_mistakes(tool: Tool, changes: dict[str, Any]) -> list[Detail]:
    """Return how new rules would not fit the versions that calls run, which the changes leave in place."""
    if not (rules := changes.get("rules")):
        return []
    mistakes = rule_checks.mistakes_against(rules, tool.shown)
    if not mistakes and (canary := tool.canary_version):
        return [
            mistake(each["path"], f"In the canary, version {canary.number}: {each['message']}")
            for each in rule_checks.mistakes_against(rules, canary)
        ]
    return mistakes


def apply_policy(tool: Tool, changes: dict[str, Any]) -> None:
    """Set the changed fields on the tool. Its roles are stored at once; the caller saves the rest."""
    for field, value in changes.items():
        if field == "roles":
            tool.roles.set(Role.objects.filter(name__in=value))
        elif field == "owner":
            tool.owner = Role.objects.filter(name=value).first()
        elif field == "redact":
            tool.redact = value or {}
        else:
            setattr(tool, field, "" if value is None else value)
    if "enabled" in changes:
        tool.function_missing = False  # Sync must not overrule a person's choice by enabling the tool later.
