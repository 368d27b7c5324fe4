"""Deciding which role owns something that is being saved."""

from typing import Any

from administration.actions.policy import role_mistakes
from administration.changes import require
from executor.core.errors import Failure, invalid_definition, printable
from registry.identity import Identity
from registry.models import Connection, Role, Webhook


def first_owner(actor: Identity, document: dict[str, Any], permission: str = "edit_tools") -> str | None:
    """Return the role that will own something new, such as a tool or a connection.

    If the document names none, a member of just one team creates it for that team.
    """
    owner = document.get("owner")
    if isinstance(owner, str):
        return owner
    if actor.may_everywhere(permission):
        return None
    teams = sorted(actor.owners(permission))
    if len(teams) > 1:
        raise Failure("forbidden", f"Say which of your teams this is for: set owner to {' or '.join(teams)}.")
    return teams[0] if teams else None


def owner_role(name: str | None) -> Role | None:
    """Return the role that a document names as its owner. Raises if there is no such role."""
    if mistakes := role_mistakes({"owner": [] if name is None else [name]}):
        raise invalid_definition(mistakes)
    return Role.objects.filter(name=name).first()


def set_owner(
    actor: Identity, owned: Connection | Webhook, document: dict[str, Any], permission: str, noun: str
) -> None:
    """Set the owner that the document names, if the actor manages both the old owner and the new one."""
    if not owned.pk:
        owner = first_owner(actor, document, permission)
    elif actor.may(permission, owned.owner_name):
        owner = document.get("owner", owned.owner_name)
    else:
        raise Failure("forbidden", f"The name {owned.name} belongs to a {noun} that you may not change.")
    require(actor, permission, owner and printable(owner, 80), f"Saving this {noun}")
    owned.owner = owner_role(owner)
