"""Saving, publishing, rolling back and archiving tools."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Max
from django.utils import timezone

from administration.actions import policy
from administration.actions.dependencies import dependency_mistakes, require_dependencies
from administration.changes import changing, log_change, require, require_somewhere
from administration.listing import full_document, managed_tool, numbered_version
from administration.publishing import documents
from administration.publishing.compatibility import breaking_changes
from administration.publishing.definitions import CheckedDefinition, check_definition
from administration.publishing.pre_publish_tests import commit_if_tests_pass
from executor.core.errors import Detail, Failure, invalid_definition, mistake, printable
from executor.kinds import is_from_deployment
from executor.schemas.builders import record
from executor.schemas.masking import Scrubber, has_secrets, mask
from executor.schemas.outline import Outline
from registry.identity import SYNC, Identity
from registry.models import Role, Tool, ToolVersion
from registry.names import ROLE_NAME


@dataclass
class SavedVersion:
    tool: Tool
    version: ToolVersion
    created: bool
    policy_left_alone: list[str]
    went_live: bool
    breaks: list[str]  # What it would break, if it is a draft.

    @property
    def warnings(self) -> list[str]:
        fields = ", ".join(self.policy_left_alone)
        return self.breaks + (
            [f"A draft leaves the policy alone, so {fields} did not change."] if fields else []
        )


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
        _require_revision(tool, revision)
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

        before = None if created else _logged(tool, tool.newest if draft else None)
        breaks = breaking_changes(tool, checked.definition)
        if created:
            tool.save()
        version = _store_version(actor, tool, checked)
        if version != tool.published or draft:
            tool.latest = version
        policy.apply_policy(tool, changes)
        went_live = not draft and (version != tool.published or tool.archived_at is not None)
        if not draft:
            _make_live(tool, version)
        elif tool.archived_at:  # Back as a draft only: saving one must not make old code callable again.
            tool.archived_at = tool.published = None
        _finish(actor, "create" if created else "draft" if draft else "update", tool, before, version)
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
    with _changing_tool(actor, "policy", name, revision, "set_policy") as tool:
        if mistakes := documents.mistakes_in(document, record(documents.POLICY_FIELDS)):
            raise invalid_definition(mistakes)
        changes = policy.policy_changes(tool, document)
        policy.require_policy_rights(actor, tool, changes)
        if mistakes := policy.policy_mistakes(tool, changes, document):
            raise invalid_definition(mistakes)
        policy.apply_policy(tool, changes)
    return tool


def publish(
    actor: Identity, name: str, number: int | None = None, *, revision: int | None = None
) -> SavedVersion:
    def change() -> tuple[SavedVersion, list[Tool]]:
        with _changing_tool(actor, "publish", name, revision) as tool:
            version = (tool.draft or tool.shown) if number is None else numbered_version(tool, number)
            require_dependencies(actor, name, version.parsed_plan)
            went_live = version != tool.published or tool.archived_at is not None
            saved = SavedVersion(
                tool, version, False, [], went_live, breaking_changes(tool, version.definition)
            )
            _make_live(tool, version)
        return saved, [tool] * went_live

    return commit_if_tests_pass(actor, change)


def rollback(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    with _changing_tool(actor, "rollback", name, revision) as tool:
        leaving, target = tool.published, _earlier_version(tool, number)
        # Something missing must not block a rollback, unless the version was withdrawn for that very reason.
        if (mistakes := dependency_mistakes(actor, name, target.parsed_plan)) and target.withdrawn_at:
            raise invalid_definition(mistakes)
        _make_live(tool, target)
        if leaving:
            _withdraw(leaving)
    return tool


def withdraw(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    with _changing_tool(actor, "withdraw", name, revision) as tool:
        _withdraw(_earlier_version(tool, number))
    return tool


def archive(actor: Identity, name: str, *, revision: int | None = None) -> None:
    with _changing_tool(actor, "archive", name, revision) as tool:
        tool.archived_at = tool.archived_at or timezone.now()


def clear_cache(actor: Identity, name: str) -> None:
    with changing():
        tool = managed_tool(actor, name)
        tool.cache_epoch += 1
        tool.save(update_fields=["cache_epoch"])
        log_change(actor, "clear_cache", "tool", name, None, {"cache_cleared": True})


@contextlib.contextmanager
def _changing_tool(
    actor: Identity, action: str, name: str, revision: int | None, permission: str = "edit_tools"
) -> Iterator[Tool]:
    require_somewhere(actor, permission, "This")
    with changing():
        tool = managed_tool(actor, name)
        require(actor, permission, tool.owner_name, "This")
        _require_revision(tool, revision)
        before = _logged(tool)
        yield tool
        _finish(actor, action, tool, before)


def _require_revision(tool: Tool, revision: int | None) -> None:
    if revision == 0 and tool.pk:
        raise Failure(
            "stale_edit", f"There is already a tool named {tool.name}. Edit it, or choose another name."
        )
    if revision is not None and revision != tool.revision:
        raise Failure(
            "stale_edit", f"{tool.name} has changed since you read it. Read it again, and redo your edit."
        )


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


def _earlier_version(tool: Tool, number: int | None) -> ToolVersion:
    if number is None:
        earlier = tool.versions.filter(published_at__isnull=False, withdrawn_at=None).exclude(
            pk=tool.published_id or 0
        )
        if version := earlier.order_by("-published_at", "-number").first():
            return version
        raise Failure("conflict", f"{tool.name} has no earlier published version.")
    version = numbered_version(tool, number)
    if version.published_at is None:
        raise Failure("conflict", f"Version {number} is a draft: it was never published.")
    if version == tool.published:
        raise Failure("conflict", f"Version {number} is the published one. Name an earlier version.")
    return version


def _make_live(tool: Tool, version: ToolVersion) -> None:
    if version != tool.published:
        version.published_at, version.withdrawn_at = timezone.now(), None
        version.save(update_fields=["published_at", "withdrawn_at"])
    tool.published, tool.archived_at = version, None
    if version == tool.latest:
        tool.latest = version  # The same row, but this copy has the new dates.


def _withdraw(version: ToolVersion) -> None:
    version.withdrawn_at = version.withdrawn_at or timezone.now()
    version.save(update_fields=["withdrawn_at"])


def _logged(tool: Tool, version: ToolVersion | None = None) -> dict[str, Any]:
    document = full_document(tool, version)
    del document["revision"], document["updated_at"]
    if has_secrets(document["parameters"]):
        document["tests"] = [
            _masked_test(test, Outline.of(document["parameters"])) for test in document["tests"]
        ]
    withdrawn = tool.versions.filter(withdrawn_at__isnull=False).order_by("number")
    return document | {"withdrawn_versions": list(withdrawn.values_list("number", flat=True))}


def _masked_test(test: dict[str, Any], outline: Outline) -> dict[str, Any]:
    secrets: set[str] = set()
    masked = test | {"arguments": mask(test.get("arguments", {}), outline, secrets, checked=False)}
    return dict(Scrubber(secrets).value(masked))


def _finish(
    actor: Identity, action: str, tool: Tool, before: Any, version: ToolVersion | None = None
) -> None:
    after = _logged(tool, version)
    if after != before:
        tool.revision += 1
        tool.updated_at = timezone.now()
        tool.save()
        log_change(actor, action, "tool", tool.name, before, after)
