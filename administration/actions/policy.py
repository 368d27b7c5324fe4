"""Who may call a tool and how often. A change applies at once and makes no version."""

from typing import Any

from administration.changes import require
from administration.publishing import documents
from executor.core.errors import Detail, Failure, mistake, printable
from registry.identity import Identity
from registry.models import Role, Tool
from registry.names import ROLE_NAME


def policy_changes(tool: Tool, document: dict[str, Any]) -> dict[str, Any]:
    """The well-formed policy fields of a document that differ from the tool's."""
    wanted = {field: document[field] for field in documents.POLICY_FIELDS if field in document}
    if "roles" in wanted:
        wanted["roles"] = sorted(set(wanted["roles"]))
    if "tags" in wanted:
        wanted["tags"] = list(dict.fromkeys(wanted["tags"]))
    current = tool.policy()
    return {field: value for field, value in wanted.items() if value != current[field]}


def first_owner(actor: Identity, document: dict[str, Any], permission: str = "edit_tools") -> str | None:
    """A member of one team makes things for that team, without having to say so."""
    named = document.get("owner")
    if isinstance(named, str) or actor.may_everywhere(permission):
        return named if isinstance(named, str) else None
    teams = sorted(actor.owners(permission))
    if len(teams) > 1:
        raise Failure("forbidden", f"Say which of your teams this is for: set owner to {' or '.join(teams)}.")
    return teams[0] if teams else None


def require_policy_rights(actor: Identity, tool: Tool, changes: dict[str, Any]) -> None:
    if changes:
        require(actor, "set_policy", tool.owner_name, f"Changing {', '.join(changes)}")
    if "owner" in changes:
        require(actor, "set_policy", changes["owner"], "Handing a tool over")


def role_mistakes(named: dict[str, Any]) -> list[Detail]:
    """`named` maps each field to the roles that it names."""
    wanted = {name for names in named.values() for name in names if ROLE_NAME.fullmatch(name)}
    known = set(Role.objects.filter(name__in=wanted).values_list("name", flat=True))
    return [
        mistake(field, f"There is no role named '{printable(name, 80)}'. Create it first.")
        for field, names in named.items()
        for name in names
        if name not in known
    ]


def policy_mistakes(tool: Tool, changes: dict[str, Any], document: dict[str, Any]) -> list[Detail]:
    named = {field: changes.get(field, ()) for field in ("roles", "role_rate_limits")}
    mistakes = role_mistakes(named | {"owner": [] if changes.get("owner") is None else [changes["owner"]]})
    policy = tool.policy() | changes
    # A malformed limit has been reported already.
    if not (policy["requires_auth"] or policy["rate_limit"] or document.get("rate_limit")):
        mistakes.append(
            mistake("rate_limit", "A tool that anyone may call needs a rate limit, such as 60/minute.")
        )
    return mistakes


def apply_policy(tool: Tool, changes: dict[str, Any]) -> None:
    for field, value in changes.items():
        if field == "roles":
            tool.roles.set(Role.objects.filter(name__in=value))
        elif field == "owner":
            tool.owner = Role.objects.filter(name=value).first()
        else:
            setattr(tool, field, "" if value is None else value)
    if "enabled" in changes:
        tool.function_missing = False
