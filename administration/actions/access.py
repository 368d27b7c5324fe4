"""Managing roles, callers and keys.

Nobody may grant a right that they lack, or manage a caller who has rights that they lack.
"""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.contrib.auth.hashers import make_password
from django.db.models import Q, QuerySet
from django.utils import timezone

from administration.actions import oauth_grants
from administration.actions.accounts import revoke_after_commit
from administration.actions.policy import role_mistakes
from administration.changes import changing, log_change, require, require_somewhere
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.core.errors import Failure, invalid_definition, invalid_input, mistake, printable
from registry.identity import Identity
from registry.models import ApiKey, Caller, Connection, ProviderLink, Role, Tool, Toolset
from registry.names import CALLER_NAME, ROLE_NAME

KEY_PREFIX = "tcrib_"


class NewKey(NamedTuple):
    key: ApiKey
    text: str  # The secret that its holder sends. Only its hash is stored.


def require_access_rights(actor: Identity) -> None:
    require_somewhere(actor, "manage_access", "Managing roles, callers and keys")


def find_role(actor: Identity, name: str) -> Role:
    require_access_rights(actor)
    if ROLE_NAME.fullmatch(name) and (role := Role.objects.filter(name=name).first()):
        return role
    raise Failure("not_found", f"There is no role named '{printable(name, 80)}'.")


def visible_callers(actor: Identity) -> QuerySet[Caller]:
    """Return the callers who have a role that the actor manages, or all of them with scope all."""
    require_access_rights(actor)
    callers = Caller.objects.select_related("link").prefetch_related("roles", "group_roles")
    if actor.may_everywhere("manage_access"):
        return callers
    teams = actor.owners("manage_access")
    members = Caller.objects.filter(Q(roles__name__in=teams) | Q(group_roles__name__in=teams))
    return callers.filter(pk__in=members)


def find_caller(actor: Identity, name: str) -> Caller:
    callers = visible_callers(actor)
    if CALLER_NAME.fullmatch(name) and (caller := callers.filter(name=name).first()):
        return caller
    raise Failure("not_found", f"There is no caller named '{printable(name, 140)}'. Create it first.")


def visible_keys(actor: Identity) -> QuerySet[ApiKey]:
    return ApiKey.objects.filter(caller__in=visible_callers(actor)).select_related("caller")


def _require_may_grant(actor: Identity, roles: Iterable[Role], *, admin: bool = False) -> None:
    """Raise `forbidden` unless the actor has every right that these roles, or being an admin, would give."""
    if actor.admin:
        return
    if admin:
        raise Failure("forbidden", "Only an admin can make or manage an admin.")
    for role in roles:
        if lacking := _rights_lacking(actor, role):
            raise Failure("forbidden", f"The role {role.name} carries what you lack: {', '.join(lacking)}.")


def _rights_lacking(actor: Identity, role: Role) -> list[str]:
    """Describe each right that the role gives and the actor does not have."""
    lacking = sorted(
        grant.permission for grant in role.grants() if not actor.may(grant.permission, grant.owner)
    )
    usable = {*actor.connections, *Connection.objects.usable_by(actor).values_list("name", flat=True)}
    lacking += sorted(f"the connection {name}" for name in set(role.connections) - usable)
    if role.pk and role.name not in actor.roles:
        if not actor.may_everywhere("manage_access"):
            # Even a role that gives nothing yet is refused, since another team may later grant it a tool.
            lacking.append("the role itself")
        elif _gives_more_tools_or_limits(actor, role):
            lacking.append("tools or limits that you do not have")
    return lacking


def _tools_naming(role: Role) -> list[Tool]:
    """Return the tools whose policy grants this role, or treats it in a way of its own."""
    others = Tool.objects.exclude(role_rate_limits={}, redact={}).exclude(roles=role).with_details()
    return [*role.tools.with_details(), *(tool for tool in others if _singles_out(tool, role))]


def _singles_out(tool: Tool, role: Role) -> bool:
    """Return whether the role has its own rate limit for the tool, or is exempt from its redaction."""
    return role.name in tool.role_rate_limits or role.name in tool.redact.get("except_roles", ())


def _gives_more_tools_or_limits(actor: Identity, role: Role) -> bool:
    """Return whether the role gives a tool, a rate limit or an exemption that the actor neither has nor could set."""
    return any(
        _singles_out(tool, role) or actor.roles.isdisjoint(tool.policy()["roles"])
        for tool in _tools_naming(role)
        if not actor.may("set_policy", tool.owner_name)
    )


def save_role(actor: Identity, name: str, document: Any) -> tuple[Role, bool]:
    """Create or replace a role. Return it, and whether it was created."""
    require_access_rights(actor)
    if mistakes := name_mistakes(name, document, ROLE_NAME) + documents.mistakes_in(document, documents.ROLE):
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.ROLE) | document
    with changing():
        role = Role.objects.filter(name=name).first() or Role(name=name)
        before = role.document() if role.pk else None
        if before:
            require(actor, "manage_access", name, "Changing a role")
        # The actor must have the role's rights both as they were and as they will be.
        _require_may_grant(actor, [role])
        role.permissions = sorted(set(wanted["permissions"]))
        role.connections = sorted(set(wanted["connections"]))
        role.scope = wanted["scope"]
        _require_may_grant(actor, [role])
        role.save()
        _set_groups(actor, role, sorted(set(wanted["groups"])))
        log_change(actor, "update" if before else "create", "role", name, before, role.document())
    return role, before is None


def _set_groups(actor: Identity, role: Role, groups: list[str]) -> None:
    """Give the role to the confirmed members of these groups, and take it from those of any others."""
    if groups == role.groups:
        return
    # A group may hold anyone, so only someone who may manage every caller could do the same by hand.
    require(actor, "manage_access", None, "Changing a role's groups")
    role.groups = groups
    role.save(update_fields=["groups"])
    confirmed = ProviderLink.objects.filter(is_confirmed=True).only("caller_id", "groups")
    role.group_members.set(link.caller_id for link in confirmed if not set(groups).isdisjoint(link.groups))


def delete_role(actor: Identity, name: str) -> None:
    """Delete a role that owns nothing, and take it out of every tool's policy."""
    with changing():
        role = find_role(actor, name)
        require(actor, "manage_access", None, "Deleting a role")
        _require_may_grant(actor, [role])
        owned = [tool.name for tool in role.owned_tools.all()[:5]]
        owned += [connection.name for connection in role.owned_connections.all()[:5]]
        owned += [toolset.name for toolset in role.owned_toolsets.all()[:5]]
        owned += [environment.name for environment in role.owned_environments.all()[:5]]
        owned += [webhook.name for webhook in role.owned_webhooks.all()[:5]]
        if owned:
            raise Failure("conflict", f"{name} owns {', '.join(owned)}. Hand over all that it owns first.")
        for tool in _tools_naming(role):
            before = tool.policy()
            tool.roles.remove(role)
            tool.role_rate_limits = {
                other: rate for other, rate in tool.role_rate_limits.items() if other != name
            }
            if tool.redact:  # A later role of the same name must not inherit the exemption.
                exempt = [other for other in tool.redact["except_roles"] if other != name]
                tool.redact = tool.redact | {"except_roles": exempt}
            tool.revision += 1
            tool.save()
            log_change(actor, "policy", "tool", tool.name, before, tool.policy())
        holders = sorted({caller.name for caller in (*role.callers.all(), *role.group_members.all())})
        log_change(actor, "delete", "role", name, role.document() | {"callers": holders}, None)
        role.delete()


def save_caller(actor: Identity, name: str, document: Any) -> tuple[Caller, bool]:
    """Create or replace a caller. Return it, and whether it was created."""
    require_access_rights(actor)
    mistakes = name_mistakes(name, document, CALLER_NAME) + documents.mistakes_in(document, documents.CALLER)
    if mistakes:
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.CALLER) | document
    # Hashing is slow on purpose, so it happens before the transaction.
    password_hash = make_password(wanted.get("password"))
    with changing():
        if mistakes := role_mistakes({"roles": wanted["roles"]}):
            raise invalid_definition(mistakes)
        caller = Caller.objects.filter(name=name).first() or Caller(name=name)
        before = caller.document() if caller.pk else None
        if before:
            require_may_manage(actor, caller)
        is_actor = caller.pk is not None and caller.pk == actor.caller_id
        is_demoted = caller.admin and not wanted["admin"]
        if is_actor and (is_demoted or not wanted["enabled"]):
            raise Failure("conflict", "You cannot disable or demote yourself. Ask another admin.")
        if actor.fixed_user_id and wanted.get("password"):
            raise Failure("forbidden", "A key that is fixed to one user cannot set a password.")
        caller.admin = wanted["admin"]
        if caller.is_active != wanted["enabled"]:
            caller.session_epoch += 1
        caller.is_active = wanted["enabled"]
        if before and not caller.is_active:
            oauth_grants.end_for_person(actor, caller, "Its person was disabled.")
        if before and "password" in wanted:
            _end_clients_of_password(actor, caller)
        if "password" in wanted or not before:
            caller.password = password_hash
        caller.save()
        caller.roles.set(Role.objects.filter(name__in=wanted["roles"]))
        require_may_manage(actor, caller)  # The new roles are checked too. A refusal undoes the save.
        after = caller.document()
        if wanted.get("password"):
            after["password_changed"] = True
        log_change(actor, "update" if before else "create", "caller", name, before, after)
    return caller, before is None


def require_may_manage(actor: Identity, caller: Caller) -> None:
    """Raise `forbidden` unless the caller is in one of the actor's teams and has no right that they lack."""
    # A lapsed link counts too, since a key made now would get those roles at the person's next sign-in.
    by_groups = Role.objects.given_by(caller.provider_link.groups) if caller.provider_link else []
    _require_may_grant(actor, [*caller.roles.all(), *by_groups], admin=caller.admin)
    if not visible_callers(actor).filter(pk=caller.pk).exists():
        teams = " or ".join(sorted(actor.owners("manage_access")))
        raise Failure("forbidden", f"You may manage only callers who have the role {teams}.")


def set_password(actor: Identity, name: str, password: str) -> None:
    """Change a password, which ends that person's other sessions and MCP clients. Anyone may change their own."""
    password_hash = make_password(password)
    with changing():
        if name == actor.name:
            caller = Caller.objects.get(name=name)
        else:
            caller = find_caller(actor, name)
            require_may_manage(actor, caller)
        _end_clients_of_password(actor, caller)
        caller.password = password_hash
        caller.save()
        log_change(actor, "password", "caller", name, None, {"password_changed": True})


def _end_clients_of_password(actor: Identity, caller: Caller) -> None:
    if caller.has_usable_password():
        oauth_grants.end_for_person(actor, caller, "Its person's password was changed or taken away.")


def delete_caller(actor: Identity, name: str) -> None:
    with changing():
        caller = find_caller(actor, name)
        require_may_manage(actor, caller)
        if caller.pk == actor.caller_id:
            raise Failure("conflict", "You cannot delete yourself. Ask another admin.")
        log_change(actor, "delete", "caller", name, caller.document(), None)
        revoke_after_commit(caller.accounts.all())
        caller.delete()


def create_key(actor: Identity, document: Any) -> NewKey:
    require_access_rights(actor)
    if mistakes := documents.mistakes_in(document, documents.KEY):
        raise invalid_input(mistakes)
    expires_at = _parse_expiry(document["expires_at"]) if document.get("expires_at") else None
    user_id = document.get("user_id") or ""
    if actor.fixed_user_id not in (None, user_id):
        raise Failure("forbidden", "A key that is fixed to one user can make keys only for that user.")
    key_id = secrets.token_hex(6)
    text = f"{KEY_PREFIX}{key_id}_{secrets.token_hex(32)}"
    with changing():
        caller = find_caller(actor, document["caller"])
        require_may_manage(actor, caller)
        toolset = document.get("toolset")
        if toolset is not None and not Toolset.objects.named(toolset).exists():
            message = f"There is no toolset named '{printable(toolset, 80)}'. Create it first."
            raise invalid_input([mistake("toolset", message)])
        key = caller.keys.create(
            id=key_id,
            digest=ApiKey.digest_of(text),
            user_id=user_id,
            toolset=toolset or "",
            expires_at=expires_at,
        )
        log_change(actor, "create", "key", key.id, None, key.document())
    return NewKey(key, text)


def _parse_expiry(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise invalid_input([mistake("expires_at", "This moment does not exist.")]) from None
    if moment <= timezone.now():
        raise invalid_input([mistake("expires_at", "Must be in the future.")])
    return moment


def revoke_key(actor: Identity, key_id: str) -> ApiKey:
    with changing():
        key = visible_keys(actor).filter(pk=printable(key_id, 20)).first()
        if key is None:
            raise Failure("not_found", "There is no key with that id.")
        require_may_manage(actor, key.caller)
        before = key.document()
        key.revoked_at = key.revoked_at or timezone.now()
        key.save(update_fields=["revoked_at"])
        log_change(actor, "revoke", "key", key.id, before, key.document())
    return key
