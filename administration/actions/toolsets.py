"""Saving and deleting toolsets. Whoever manages a team's tools manages its toolsets too."""

from typing import Any, NamedTuple

from administration.actions import oauth_grants
from administration.actions.owners import first_owner, owner_role
from administration.changes import changing, log_change
from administration.publishing import documents
from administration.publishing.definitions import name_mistakes
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.guards.toolsets import unknown_toolset
from registry.identity import TOOL_PERMISSIONS, Identity
from registry.models import Tool, Toolset
from registry.names import ROLE_NAME, RULES, TOOL_NAME

_MAX_NAMED = 20


class SavedToolset(NamedTuple):
    toolset: Toolset
    created: bool


def find_toolset(reader: Identity, name: str) -> Toolset:
    toolset = Toolset.objects.usable_by(reader).named(name).select_related("owner").first()
    if toolset is None:
        raise unknown_toolset(name)
    return toolset


def document_for(reader: Identity, toolset: Toolset) -> dict[str, Any]:
    """Someone who does not manage the toolset is told only the names of tools that they may call."""
    if toolset.is_managed_by(reader):
        return toolset.document()
    callable_tools = Tool.objects.callable_by(reader).filter(name__in=toolset.tools)
    return toolset.document() | {"tools": sorted(callable_tools.values_list("name", flat=True))}


def require_toolset_rights(actor: Identity) -> None:
    if not actor.may_somewhere(*TOOL_PERMISSIONS):
        raise Failure("forbidden", "Managing toolsets needs the edit_tools or set_policy permission.")


def _require_may_manage(actor: Identity, owner: str | None, doing: str) -> None:
    if not any(actor.may(permission, owner) for permission in TOOL_PERMISSIONS):
        scope = f"in the role {printable(owner, 80)}, or with scope all" if owner else "with scope all"
        raise Failure("forbidden", f"{doing} needs the edit_tools or set_policy permission {scope}.")


def save_toolset(actor: Identity, name: str, document: Any) -> SavedToolset:
    """Create or replace a toolset. If the document leaves out the owner, the present one stays."""
    require_toolset_rights(actor)
    mistakes = name_mistakes(name, document, ROLE_NAME) + documents.mistakes_in(document, documents.TOOLSET)
    if mistakes := mistakes or _tool_name_mistakes(document.get("tools", [])):
        raise invalid_definition(mistakes)
    wanted = documents.defaults(documents.TOOLSET) | document
    with changing():
        toolset = Toolset.objects.named(name).first() or Toolset(name=name)
        before = toolset.document() if toolset.pk else None
        if before:
            _require_may_manage(actor, toolset.owner_name, f"Changing the toolset {name}")
            owner = document.get("owner", toolset.owner_name)
        else:
            owner = first_owner(
                actor, document, "edit_tools" if actor.may_somewhere("edit_tools") else "set_policy"
            )
        _require_may_manage(actor, owner, "Saving this toolset")
        toolset.owner = owner_role(owner)
        toolset.description = wanted["description"] or ""
        toolset.tools = sorted(set(wanted["tools"]))
        toolset.tags = list(dict.fromkeys(wanted["tags"]))
        toolset.mode = wanted["mode"]
        toolset.ignore_arguments = list(dict.fromkeys(wanted["ignore_arguments"]))
        toolset.save()
        log_change(actor, "update" if before else "create", "toolset", name, before, toolset.document())
    return SavedToolset(toolset, created=before is None)


def _tool_name_mistakes(names: list[str]) -> list[Detail]:
    return [
        mistake("tools", f"'{printable(name, 80)}' cannot be a tool's name, which is {RULES[TOOL_NAME]}.")
        for name in names
        if not TOOL_NAME.fullmatch(name)
    ][:_MAX_NAMED]


def delete_toolset(actor: Identity, name: str) -> None:
    """Refuses while a key is tied to it. Whoever took the name next would decide what that key can call."""
    require_toolset_rights(actor)
    with changing():
        toolset = find_toolset(actor, name)
        _require_may_manage(actor, toolset.owner_name, f"Deleting the toolset {name}")
        if key_ids := list(toolset.tied_keys().order_by("id").values_list("id", flat=True)[:_MAX_NAMED]):
            raise Failure(
                "conflict", f"Keys are tied to {name}, such as {', '.join(key_ids)}. Revoke them first."
            )
        log_change(actor, "delete", "toolset", name, toolset.document(), None)
        oauth_grants.end_for_toolset(actor, name)
        toolset.delete()
