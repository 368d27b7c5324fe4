"""Saving a tool, setting its policy, archiving it and clearing its cache."""

import dataclasses
import secrets
from collections.abc import Collection
from typing import Any

from django.db.models import Max
from django.utils import timezone

from administration.actions import policy
from administration.actions.dependencies import dependency_mistakes
from administration.actions.owners import first_owner
from administration.actions.tool_changes import changing_tool, logged_document, require_revision, save_and_log
from administration.actions.versions import SavedVersion, end_canary, is_live, set_published
from administration.changes import changing, log_change, require, require_somewhere
from administration.listing import managed_tool
from administration.publishing import documents
from administration.publishing.compatibility import find_breakage
from administration.publishing.definitions import CheckedDefinition, check_definition
from administration.publishing.pre_publish_tests import AppliedChange, commit_if_tests_pass
from administration.publishing.rule_checks import rule_mistakes
from executor.catalog.environments import EnvironmentState
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable, summarize
from executor.kinds import is_from_deployment
from executor.schemas.builders import record
from registry.identity import SYNC, Identity
from registry.models import Role, Tool, ToolVersion
from registry.models.canaries import STOPPED
from registry.names import ROLE_NAME


def editable_tool(actor: Identity, name: str, document: Any) -> Tool:
    """Return the tool of that name, or a new one that is not stored yet, if the actor may edit it."""
    require_somewhere(actor, "edit_tools", "Editing a tool")
    tool = Tool.objects.with_details().named(name).first()
    if tool is None:
        owner = first_owner(actor, document if isinstance(document, dict) else {})
        require(actor, "edit_tools", owner and printable(owner, 80), "Creating this tool")
        role = Role.objects.filter(name=owner).first() if owner and ROLE_NAME.fullmatch(owner) else None
        return Tool(name=name, owner=role)
    if not actor.may("edit_tools", tool.owner_name):
        raise Failure("forbidden", f"The name {name} belongs to a tool that you may not edit.")
    return tool


def check_tool(
    actor: Identity,
    name: str,
    document: Any,
    new_urls: dict[str, str] | None = None,
    new_environments: dict[str, EnvironmentState] | None = None,
) -> CheckedDefinition:
    """Check a document that the actor wants to save. This may run its code, so hold no transaction."""
    tool = editable_tool(actor, name, document)
    # An exported file leaves out the spec of a tool whose code ships with the deployment.
    if (
        tool.pk
        and isinstance(document, dict)
        and not document.get("spec")
        and is_from_deployment(document.get("kind"))
    ):
        document = document | {"spec": tool.shown.written["spec"]}
    # Sync reuses nothing from stored versions, because a function can change while its spec stays the same.
    earlier = [] if actor is SYNC else _reusable_versions(tool)
    return check_definition(name, document, earlier, new_urls, new_environments)


def save_tool(
    actor: Identity, name: str, document: Any, *, draft: bool = False, revision: int | None = None
) -> SavedVersion:
    """Check a document and store it. Unless it is a draft, it is published if its saved tests pass.

    `revision` is the one that the author started from, or 0 for a tool that must not exist yet.
    """
    # Checking runs the code, so it happens before the transaction. Permissions are checked again inside.
    checked = check_tool(actor, name, document)

    def change() -> AppliedChange[SavedVersion]:
        saved = store_tool(actor, name, document, checked, draft=draft, revision=revision)
        return AppliedChange(result=saved, newly_live=saved.newly_live)

    return commit_if_tests_pass(actor, change)


def store_tool(
    actor: Identity,
    name: str,
    document: Any,
    checked: CheckedDefinition,
    *,
    draft: bool = False,
    revision: int | None = None,
    saved_together: Collection[str] = (),
) -> SavedVersion:
    """Store a checked document's version and policy. It runs no tests, so call it in `commit_if_tests_pass`.

    `saved_together` names the other tools in the same transaction, which this one may depend on.
    """
    with changing():
        tool = editable_tool(actor, name, document)
        require_revision(tool, revision)
        created = tool.pk is None

        policy_changes = policy.policy_changes(tool, checked.valid_fields)
        if created and tool.owner and "owner" in policy_changes and policy_changes["owner"] is None:
            del policy_changes["owner"]  # On a new tool, `owner: null` means the same as naming no owner.
        ignored_policy_fields = []
        if draft and tool.published:
            ignored_policy_fields = list(policy_changes)
            policy_changes = {}
        policy.require_policy_rights(actor, tool, policy_changes)

        mistakes = checked.mistakes + kind_mistakes(actor, tool, checked)
        is_already_live = tool.published and tool.published.digest == checked.digest and not tool.archived_at
        if not is_already_live:
            found = dependency_mistakes(actor, name, checked.plan, saved_together)
            mistakes += [each for each in found if each not in mistakes]
        mistakes += policy.policy_mistakes(
            tool, policy_changes, document if isinstance(document, dict) else {}
        )
        canary = checked.valid_fields.get("canary")
        if canary is not None and not documents.is_canary_as_read(canary):
            message = 'Save a draft, and then POST {"canary": {"percent": 10}} to the tool\'s /publish.'
            mistakes.append(mistake("canary", message))
        misfits = []
        if not mistakes and is_already_live:
            mistakes = policy.changed_rule_mistakes(tool, policy_changes)
        elif not mistakes:
            rules = policy_changes.get("rules", tool.rules)
            misfits = rule_mistakes(rules, checked.definition.parameters, checked.plan)
            # A draft leaves the rules alone, so they must be changed before it is published.
            mistakes = [] if draft and tool.published else misfits
        if mistakes:
            raise invalid_definition(mistakes)

        before = None if created else logged_document(tool, tool.newest if draft else None)
        if created:
            tool.save()  # A version needs the tool's id.
        version = store_version(actor, tool, checked)
        completes_canary = not draft and version == tool.canary_version
        went_live = not draft and not is_live(tool, version)
        policy.apply_policy(tool, policy_changes)
        _point_to_version(tool, version, draft=draft)
        save_and_log(actor, _action_name(created=created, draft=draft), tool, before, version)
    return SavedVersion(
        tool=tool,
        version=version,
        went_live=went_live,
        would_break=_draft_warnings(tool, version, misfits) if draft else [],
        created=created,
        completed_canary=completes_canary,
        ignored_policy_fields=ignored_policy_fields,
    )


def _draft_warnings(tool: Tool, draft: ToolVersion, misfits: list[Detail]) -> list[str]:
    warnings = find_breakage(tool.name, tool.published, draft).warnings if tool.published else []
    return warnings + [
        f"It cannot be published under the present rules. {summarize([each])}" for each in misfits
    ]


def kind_mistakes(actor: Identity, tool: Tool, checked: CheckedDefinition) -> list[Detail]:
    """Return a mistake if someone other than sync would add a function tool, or replace one in use."""
    was_function = tool.pk is not None and is_from_deployment(tool.shown.kind)
    is_function = is_from_deployment(checked.written.get("kind"))
    if actor is SYNC or "kind" not in checked.written or is_function == was_function:
        return []
    if is_function:
        return [mistake("kind", "Only toolcrib sync adds a function tool.")]
    if not tool.archived_at:
        return [mistake("kind", "This name belongs to a function tool. Archive that first.")]
    return []


def set_policy(actor: Identity, name: str, document: Any, *, revision: int | None = None) -> Tool:
    """Change the policy fields that the document has, and leave the others as they are."""
    with changing_tool(actor, "policy", name, revision, "set_policy") as tool:
        if mistakes := documents.mistakes_in(document, record(documents.POLICY_FIELDS)):
            raise invalid_definition(mistakes)
        changes = policy.policy_changes(tool, document)
        policy.require_policy_rights(actor, tool, changes)
        if mistakes := policy.policy_mistakes(tool, changes, document) + policy.changed_rule_mistakes(
            tool, changes
        ):
            raise invalid_definition(mistakes)
        policy.apply_policy(tool, changes)
    return tool


def set_role(actor: Identity, name: str, role: str, *, may_call: bool) -> None:
    """Add one role to those that may call a tool, or remove it, and keep the others as they are by then."""
    with changing():
        roles = set(managed_tool(actor, name).policy()["roles"])
        set_policy(actor, name, {"roles": sorted(roles | {role} if may_call else roles - {role})})


def archive(actor: Identity, name: str, *, revision: int | None = None) -> None:
    """Stop all calls to a tool. Its versions are kept, and publishing one brings it back."""
    with changing_tool(actor, "archive", name, revision) as tool:
        end_canary(tool, STOPPED)
        tool.archived_at = tool.archived_at or timezone.now()


def clear_cache(actor: Identity, name: str) -> None:
    """Make the tool's cached results unreachable, by changing a number that is part of their keys."""
    with changing():
        tool = managed_tool(actor, name)
        tool.cache_epoch = secrets.randbits(31)  # A counter would repeat itself after a restore.
        tool.save(update_fields=["cache_epoch"])
        log_change(actor, "clear_cache", "tool", name, None, {"cache_cleared": True})


def _reusable_versions(tool: Tool) -> list[ToolVersion]:
    return [version for version in (tool.published, tool.canary_version, tool.latest) if version]


def store_version(actor: Identity, tool: Tool, checked: CheckedDefinition) -> ToolVersion:
    """Reuse the published version, the canary or the latest if it has this definition. Otherwise store a new one."""
    for version in _reusable_versions(tool):
        if version.digest == checked.digest and not version.withdrawn_at:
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


def _point_to_version(tool: Tool, version: ToolVersion, *, draft: bool) -> None:
    """Make the version the tool's draft, or its published version."""
    # Saving the published version again, as `apply` does, must not displace a draft.
    if draft or version != tool.published:
        tool.latest = version
    if not draft:
        set_published(tool, version)
    elif tool.archived_at:
        # The tool comes back as a draft only, because saving one must not make old code callable again.
        tool.archived_at = None
        tool.published = None


def _action_name(*, created: bool, draft: bool) -> str:
    """Return the word for this save in the change log."""
    if created:
        return "create"
    return "draft" if draft else "update"
