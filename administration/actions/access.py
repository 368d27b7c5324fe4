"""Roles, callers and keys. Nobody grants what they lack, or takes over someone who has more."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from django.contrib.auth.hashers import make_password
from django.db.models import QuerySet
from django.utils import timezone

from administration.actions.policy import role_mistakes
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.core.errors import Failure, invalid_definition, invalid_input, mistake, printable
from registry.identity import Identity
from registry.models import ApiKey, Caller, Connection, Role, Tool
from registry.names import CALLER_NAME, ROLE_NAME

KEY_PREFIX = "tcrib_"


def require_access_rights(actor: Identity) -> None:
    require_somewhere(actor, "manage_access", "Managing roles, callers and keys")


def find_role(actor: Identity, name: str) -> Role:
    require_access_rights(actor)
    if ROLE_NAME.fullmatch(name) and (role := Role.objects.filter(name=name).first()):
        return role
    raise Failure("not_found", f"There is no role named '{printable(name, 80)}'.")


def visible_callers(actor: Identity) -> QuerySet[Caller]:
    require_access_rights(actor)
    callers = Caller.objects.prefetch_related("roles")
    if actor.may_everywhere("manage_access"):
        return callers
    return callers.filter(pk__in=Caller.objects.filter(roles__name__in=actor.owners("manage_access")))


def find_caller(actor: Identity, name: str) -> Caller:
    callers = visible_callers(actor)
    if CALLER_NAME.fullmatch(name) and (caller := callers.filter(name=name).first()):
        return caller
    raise Failure("not_found", f"There is no caller named '{printable(name, 140)}'. Create it first.")


def visible_keys(actor: Identity) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(caller__in=visible_callers(actor)).select_related("caller")


def _require_to_hold(actor: Identity, roles: Iterable[Role], *, admin: bool = False) -> None:
    if actor.admin:
        return
    if admin:
        raise Failure("forbidden", "Only an admin can make or manage an admin.")
    for role in roles:
        lacking = sorted(
            grant.permission for grant in role.grants() if not actor.may(grant.permission, grant.owner)
        )
        usable = {*actor.connections, *Connection.objects.usable_by(actor).values_list("name", flat=True)}
        lacking += sorted(f"the connection {name}" for name in set(role.connections) - usable)
        if role.pk and role.name not in actor.roles:
            if not actor.may_everywhere("manage_access"):  # Another team may grant it a tool tomorrow.
                lacking.append("the role itself")
            elif _opens_other_tools(actor, role):
                lacking.append("tools or limits that you do not have")
        if lacking:
            raise Failure("forbidden", f"The role {role.name} carries what you lack: {', '.join(lacking)}.")


def _tools_naming(role: Role) -> list[Tool]:
    limited = Tool.objects.exclude(role_rate_limits={}).exclude(roles=role).with_details()
    return [*role.tools.with_details(), *(tool for tool in limited if role.name in tool.role_rate_limits)]


def _opens_other_tools(actor: Identity, role: Role) -> bool:
    return any(
        role.name in tool.role_rate_limits or actor.roles.isdisjoint(tool.policy()["roles"])
        for tool in _tools_naming(role)
        if not actor.may("set_policy", tool.owner_name)
    )


def save_role(actor: Identity, name: str, document: Any) -> tuple[Role, bool]:
    require_access_rights(actor)
    if mistakes := name_mistakes(name, document, ROLE_NAME) + documents.mistakes_in(document, documents.ROLE):
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.ROLE) | document
    with changing():
        role = Role.objects.filter(name=name).first() or Role(name=name)
        before = role.document() if role.pk else None
        if before:
            require(actor, "manage_access", name, "Changing a role")
        _require_to_hold(actor, [role])
        role.permissions, role.connections = (
            sorted(set(wanted["permissions"])),
            sorted(set(wanted["connections"])),
        )
        role.scope = wanted["scope"]
        _require_to_hold(actor, [role])
        role.save()
        log_change(actor, "update" if before else "create", "role", name, before, role.document())
    return role, before is None


def delete_role(actor: Identity, name: str) -> None:
    with changing():
        role = find_role(actor, name)
        require(actor, "manage_access", None, "Deleting a role")
        _require_to_hold(actor, [role])
        if owned := [
            thing.name for things in (role.owned_tools, role.owned_connections) for thing in things.all()[:5]
        ]:
            raise Failure("conflict", f"{name} owns {', '.join(owned)}. Hand over all that it owns first.")
        for tool in _tools_naming(role):
            before = tool.policy()
            tool.roles.remove(role)
            tool.role_rate_limits = {
                other: rate for other, rate in tool.role_rate_limits.items() if other != name
            }
            tool.revision += 1
            tool.save()
            log_change(actor, "policy", "tool", tool.name, before, tool.policy())
        holders = sorted(role.callers.values_list("name", flat=True))
        log_change(actor, "delete", "role", name, role.document() | {"callers": holders}, None)
        role.delete()


def save_caller(actor: Identity, name: str, document: Any) -> tuple[Caller, bool]:
    require_access_rights(actor)
    if mistakes := name_mistakes(name, document, CALLER_NAME) + documents.mistakes_in(
        document, documents.CALLER
    ):
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.CALLER) | document
    password = make_password(wanted.get("password"))  # Slow on purpose, so outside the transaction.
    with changing():
        if mistakes := role_mistakes({"roles": wanted["roles"]}):
            raise invalid_definition(mistakes)
        caller = Caller.objects.filter(name=name).first() or Caller(name=name)
        before = caller.document() if caller.pk else None
        if before:
            _require_to_manage(actor, caller)
        if (
            caller.pk
            and caller.pk == actor.caller_id
            and (caller.admin > wanted["admin"] or not wanted["enabled"])
        ):
            raise Failure("conflict", "You cannot disable or demote yourself. Ask another admin.")
        if actor.fixed_user_id and wanted.get("password"):
            raise Failure("forbidden", "A key that is fixed to one user cannot set a password.")
        caller.admin, caller.is_active = wanted["admin"], wanted["enabled"]
        if "password" in wanted or not before:
            caller.password = password
        caller.save()
        caller.roles.set(Role.objects.filter(name__in=wanted["roles"]))
        _require_to_manage(actor, caller)
        after = caller.document() | ({"password_changed": True} if wanted.get("password") else {})
        log_change(actor, "update" if before else "create", "caller", name, before, after)
    return caller, before is None


def _require_to_manage(actor: Identity, caller: Caller) -> None:
    _require_to_hold(actor, caller.roles.all(), admin=caller.admin)
    if not visible_callers(actor).filter(pk=caller.pk).exists():
        teams = " or ".join(sorted(actor.owners("manage_access")))
        raise Failure("forbidden", f"You may manage only callers who have the role {teams}.")


def set_password(actor: Identity, name: str, password: str) -> None:
    """Anyone may change their own. It ends that person's other browser sessions."""
    hashed = make_password(password)
    with changing():
        if name == actor.name:
            caller = Caller.objects.get(name=name)
        else:
            caller = find_caller(actor, name)
            _require_to_manage(actor, caller)
        caller.password = hashed
        caller.save()
        log_change(actor, "password", "caller", name, None, {"password_changed": True})


def delete_caller(actor: Identity, name: str) -> None:
    with changing():
        caller = find_caller(actor, name)
        _require_to_manage(actor, caller)
        if caller.pk == actor.caller_id:
            raise Failure("conflict", "You cannot delete yourself. Ask another admin.")
        log_change(actor, "delete", "caller", name, caller.document(), None)
        caller.delete()


def create_key(actor: Identity, document: Any) -> tuple[ApiKey, str]:
    """Returns the key's text, which is stored nowhere."""
    require_access_rights(actor)
    if mistakes := documents.mistakes_in(document, documents.KEY):
        raise invalid_input(mistakes)
    expires_at = _expiry(document["expires_at"]) if document.get("expires_at") else None
    user_id = document.get("user_id") or ""
    if actor.fixed_user_id not in (None, user_id):
        raise Failure("forbidden", "A key that is fixed to one user can make keys only for that user.")
    key_id = secrets.token_hex(6)
    text = f"{KEY_PREFIX}{key_id}_{secrets.token_hex(32)}"
    with changing():
        caller = find_caller(actor, document["caller"])
        _require_to_manage(actor, caller)
        key = caller.keys.create(
            id=key_id, digest=ApiKey.digest_of(text), user_id=user_id, expires_at=expires_at
        )
        log_change(actor, "create", "key", key.id, None, key.document())
    return key, text


def _expiry(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise invalid_input([mistake("expires_at", "This moment does not exist.")]) from None
    if moment <= timezone.now():
        raise invalid_input([mistake("expires_at", "Must be in the future.")])
    return moment


def revoke_key(actor: Identity, key_id: str) -> None:
    with changing():
        key = visible_keys(actor).filter(pk=printable(key_id, 20)).first()
        if key is None:
            raise Failure("not_found", "There is no key with that id.")
        _require_to_manage(actor, key.caller)
        before = key.document()
        key.revoked_at = key.revoked_at or timezone.now()
        key.save(update_fields=["revoked_at"])
        log_change(actor, "revoke", "key", key.id, before, key.document())
