"""Publishing, rolling back and withdrawing the stored versions of a tool."""

from dataclasses import dataclass

from django.utils import timezone

from administration.actions.dependencies import dependency_mistakes, require_dependencies
from administration.actions.tool_changes import changing_tool
from administration.listing import numbered_version
from administration.publishing.compatibility import breaking_changes
from administration.publishing.pre_publish_tests import commit_if_tests_pass
from executor.core.errors import Failure, invalid_definition
from registry.identity import Identity
from registry.models import Tool, ToolVersion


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


def publish(
    actor: Identity, name: str, number: int | None = None, *, revision: int | None = None
) -> SavedVersion:
    def change() -> tuple[SavedVersion, list[Tool]]:
        with changing_tool(actor, "publish", name, revision) as tool:
            version = (tool.draft or tool.shown) if number is None else numbered_version(tool, number)
            require_dependencies(actor, name, version.parsed_plan)
            went_live = version != tool.published or tool.archived_at is not None
            saved = SavedVersion(
                tool, version, False, [], went_live, breaking_changes(tool, version.definition)
            )
            set_published(tool, version)
        return saved, [tool] * went_live

    return commit_if_tests_pass(actor, change)


def rollback(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    with changing_tool(actor, "rollback", name, revision) as tool:
        leaving, target = tool.published, _earlier_version(tool, number)
        # Something missing must not block a rollback, unless the version was withdrawn for that very reason.
        if (mistakes := dependency_mistakes(actor, name, target.parsed_plan)) and target.withdrawn_at:
            raise invalid_definition(mistakes)
        set_published(tool, target)
        if leaving:
            _withdraw(leaving)
    return tool


def withdraw(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    with changing_tool(actor, "withdraw", name, revision) as tool:
        _withdraw(_earlier_version(tool, number))
    return tool


def set_published(tool: Tool, version: ToolVersion) -> None:
    if version != tool.published:
        version.published_at, version.withdrawn_at = timezone.now(), None
        version.save(update_fields=["published_at", "withdrawn_at"])
    tool.published, tool.archived_at = version, None
    if version == tool.latest:
        tool.latest = version  # The same row, but this copy has the new dates.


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


def _withdraw(version: ToolVersion) -> None:
    version.withdrawn_at = version.withdrawn_at or timezone.now()
    version.save(update_fields=["withdrawn_at"])
