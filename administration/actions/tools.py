"""Saving a tool, setting its policy, archiving it and clearing its cache."""

import dataclasses
from collections.abc import Collection
from typing import Any

from django.db.models import Max
from django.utils import timezone

from administration.actions import policy
from administration.actions.dependencies import dependency_mistakes
from administration.actions.tool_changes import changing_tool, logged_document, require_revision, save_and_log
from administration.actions.versions import SavedVersion, set_published
from administration.changes import changing, log_change, require, require_somewhere
from administration.listing import managed_tool
from administration.publishing import documents
from administration.publishing.compatibility import breaking_changes
from administration.publishing.definitions import CheckedDefinition, check_definition
from administration.publishing.pre_publish_tests import commit_if_tests_pass
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.kinds import is_from_deployment
from executor.schemas.builders import record
from registry.identity import SYNC, Identity
from registry.models import Role, Tool, ToolVersion
from registry.names import ROLE_NAME


def editable_tool(actor: Identity, name: str, document: Any) -> Tool:
    """The tool of that name, or a new one that is not stored yet, if the actor may edit it."""
    require_somewhere(actor, "edit_tools", "Editing a tool")
    tool = Tool.objects.with_details().named(name).first()
    if tool is None:
        owner = policy.first_owner(actor, document if isinstance(document, dict) else {})
        require(actor, "edit_tools", owner and printable(owner, 80), "Creating this tool")
        role = Role.objects.filter(name=owner).first() if owner and ROLE_NAME.fullmatch(owner) else None
        return Tool(name=name, owner=role)
    if not actor.may("edit_tools", tool.owner_name):
        raise Failure("forbidden", f"The name {name} belongs to a tool that you may not edit.")
    return tool


def check_tool(actor: Identity, name: str, document: Any) -> CheckedDefinition:
    tool = editable_tool(actor, name, document)
    # An exported file leaves out the spec of a tool whose code ships with the deployment.
    if (
        tool.pk
        and isinstance(document, dict)
        and not document.get("spec")
        and is_from_deployment(document.get("kind"))
    ):
        document = document | {"spec": tool.shown.written["spec"]}
    earlier = [] if actor is SYNC else [version for version in (tool.published, tool.latest) if version]
    return check_definition(name, document, earlier)


def save_tool(
    actor: Identity, name: str, document: Any, *, draft: bool = False, revision: int | None = None
) -> SavedVersion:
    """`revision` is the one that the author started from; 0 for a tool that must not exist yet."""
    # Checking runs the code, so it happens before the transaction; permissions are checked again inside.
    checked = check_tool(actor, name, document)

    def change() -> tuple[SavedVersion, list[Tool]]:
        saved = store_tool(actor, name, document, checked, draft=draft, revision=revision)
        return saved, [saved.tool] * saved.went_live

    return commit_if_tests_pass(actor, change)


def store_tool(
    actor: Identity,
    name: str,
    document: Any,
    checked: CheckedDefinition,
    *,
    draft: bool = False,
    revision: int | None = None,
    pending: Collection[str] = (),
) -> SavedVersion:
    """Call it behind the gate."""
    with changing():
        tool = editable_tool(actor, name, document)
        require_revision(tool, revision)
        created = tool.pk is None
        changes, left_alone = policy.policy_changes(tool, checked.sound), []
        if created and tool.owner and changes.get("owner", "") is None:
            del changes["owner"]
        if draft and tool.published and changes:
            changes, left_alone = {}, list(changes)
        policy.require_policy_rights(actor, tool, changes)
        fields = document if isinstance(document, dict) else {}
        mistakes = checked.mistakes + kind_mistakes(actor, tool, checked)
        if not (tool.published and tool.published.digest == checked.digest and not tool.archived_at):
            mistakes += dependency_mistakes(actor, name, checked.plan, pending)
        if mistakes := mistakes + policy.policy_mistakes(tool, changes, fields):
            raise invalid_definition(mistakes)

        before = None if created else logged_document(tool, tool.newest if draft else None)
        breaks = breaking_changes(tool, checked.definition)
        if created:
            tool.save()
        version = _store_version(actor, tool, checked)
        if version != tool.published or draft:
            tool.latest = version
        policy.apply_policy(tool, changes)
        went_live = not draft and (version != tool.published or tool.archived_at is not None)
        if not draft:
            set_published(tool, version)
        elif tool.archived_at:  # Back as a draft only: saving one must not make old code callable again.
            tool.archived_at = tool.published = None
        save_and_log(actor, "create" if created else "draft" if draft else "update", tool, before, version)
    return SavedVersion(tool, version, created, left_alone, went_live, breaks)


def kind_mistakes(actor: Identity, tool: Tool, checked: CheckedDefinition) -> list[Detail]:
    was_function = tool.pk is not None and is_from_deployment(tool.shown.kind)
    is_function = is_from_deployment(checked.written.get("kind"))
    if actor is SYNC or "kind" not in checked.written or is_function == was_function:
        return []
    if is_function:
        return [mistake("kind", "Only toolcrib sync adds a function tool.")]
    return (
        []
        if tool.archived_at
        else [mistake("kind", "This name belongs to a function tool. Archive that first.")]
    )


def set_policy(actor: Identity, name: str, document: Any, *, revision: int | None = None) -> Tool:
    with changing_tool(actor, "policy", name, revision, "set_policy") as tool:
        if mistakes := documents.mistakes_in(document, record(documents.POLICY_FIELDS)):
            raise invalid_definition(mistakes)
        changes = policy.policy_changes(tool, document)
        policy.require_policy_rights(actor, tool, changes)
        if mistakes := policy.policy_mistakes(tool, changes, document):
            raise invalid_definition(mistakes)
        policy.apply_policy(tool, changes)
    return tool


def archive(actor: Identity, name: str, *, revision: int | None = None) -> None:
    with changing_tool(actor, "archive", name, revision) as tool:
        tool.archived_at = tool.archived_at or timezone.now()


def clear_cache(actor: Identity, name: str) -> None:
    with changing():
        tool = managed_tool(actor, name)
        tool.cache_epoch += 1
        tool.save(update_fields=["cache_epoch"])
        log_change(actor, "clear_cache", "tool", name, None, {"cache_cleared": True})


def _store_version(actor: Identity, tool: Tool, checked: CheckedDefinition) -> ToolVersion:
    for version in (tool.published, tool.latest):
        if version and version.digest == checked.digest and not version.withdrawn_at:
            return version
    return tool.versions.create(
        number=(tool.versions.aggregate(last=Max("number"))["last"] or 0) + 1,
        written=checked.written,
        derived=checked.derived,
        plan=dataclasses.asdict(checked.plan),
        digest=checked.digest,
        kind=checked.written["kind"],
        description=printable(checked.definition.description, 20_000),
        created_by=actor.name,
    )
