"""Publishing, rolling back and withdrawing the stored versions of a tool."""

from dataclasses import dataclass, field

from django.utils import timezone

from administration.actions.dependencies import dependency_mistakes, require_dependencies
from administration.actions.tool_changes import changing_tool
from administration.listing import numbered_version
from administration.publishing.pre_publish_tests import AppliedChange, commit_if_tests_pass
from administration.publishing.rule_checks import require_fitting_rules
from executor.core.errors import Failure, invalid_definition
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.models.canaries import COMPLETED, STOPPED


@dataclass(kw_only=True)
class SavedVersion:
    """The result of saving or publishing a version of a tool."""

    tool: Tool
    version: ToolVersion
    went_live: bool  # Calls run this version from here on, and did not before.
    would_break: list[str] = field(default_factory=list)  # It is a draft, and publishing it would do this.
    created: bool = False  # The tool itself is new.
    ignored_policy_fields: list[str] = field(default_factory=list)
    completed_canary: bool = False  # It was saved, which does not ask for that in so many words.

    @property
    def warnings(self) -> list[str]:
        warnings = list(self.would_break)
        if self.ignored_policy_fields:
            names = ", ".join(self.ignored_policy_fields)
            warnings.append(f"A draft leaves the policy alone, so {names} did not change.")
        if self.completed_canary:
            warnings.append(f"This completes the canary: everyone now runs version {self.version.number}.")
        return warnings

    @property
    def newly_live(self) -> list[Tool]:
        """The tool if this version went live, as a list for `commit_if_tests_pass`."""
        return [self.tool] if self.went_live else []


def publish(
    actor: Identity, name: str, number: int | None = None, *, revision: int | None = None
) -> SavedVersion:
    """Make a version the one that calls run, if its saved tests pass. By default it is the canary or the draft."""

    def change() -> AppliedChange[SavedVersion]:
        with changing_tool(actor, "publish", name, revision) as tool:
            version = tool.next_to_publish if number is None else numbered_version(tool, number)
            require_dependencies(actor, name, version.parsed_plan)
            require_fitting_rules(tool, version)
            saved = SavedVersion(tool=tool, version=version, went_live=not is_live(tool, version))
            set_published(tool, version)
        return AppliedChange(result=saved, newly_live=saved.newly_live)

    return commit_if_tests_pass(actor, change)


def rollback(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    """Publish an earlier version without running its tests, and withdraw the one that it replaces.

    During a canary, the default is the published version, so only the canary ends.
    """
    with changing_tool(actor, "rollback", name, revision) as tool:
        if tool.canary and number in (None, tool.shown.number):
            end_canary(tool, STOPPED)
            return tool
        replaced = tool.published
        target = _earlier_version(tool, number)
        mistakes = dependency_mistakes(actor, name, target.parsed_plan)
        # A missing dependency must not block a rollback, unless the version may have been withdrawn for it.
        if mistakes and target.withdrawn_at:
            raise invalid_definition(mistakes)
        require_fitting_rules(tool, target)
        set_published(tool, target)
        if replaced:
            _withdraw(replaced)
    return tool


def withdraw(actor: Identity, name: str, number: int | None = None, *, revision: int | None = None) -> Tool:
    """Stop callers from pinning an earlier version."""
    with changing_tool(actor, "withdraw", name, revision) as tool:
        _withdraw(_earlier_version(tool, number))
    return tool


def is_live(tool: Tool, version: ToolVersion) -> bool:
    """Return whether this is the published version of a tool that is not archived."""
    return version == tool.published and tool.archived_at is None


def set_published(tool: Tool, version: ToolVersion) -> None:
    """Point the tool at this version, and take it out of the archive. The caller saves the tool."""
    if version != tool.published:
        end_canary(tool, COMPLETED if version == tool.canary_version else STOPPED)
        mark_published(tool, version)
    tool.published = version
    tool.archived_at = None


def end_canary(tool: Tool, ending: str, reason: str = "") -> None:
    """End any canary, and withdraw its version unless it is completed. The caller saves the tool."""
    if canary := tool.canary:
        canary.ended_at = timezone.now()
        canary.ending = ending
        canary.reason = reason
        canary.save()
        if ending != COMPLETED:
            _withdraw(canary.version)
        tool.canary = None


def mark_published(tool: Tool, version: ToolVersion) -> None:
    """From now on the version is no draft, and can be pinned."""
    version.published_at = timezone.now()
    version.withdrawn_at = None
    version.save(update_fields=["published_at", "withdrawn_at"])
    if version == tool.latest:
        tool.latest = version  # It is the same row, but only this copy has the new dates.


def _earlier_version(tool: Tool, number: int | None) -> ToolVersion:
    """Return a version that was once published: this number, or else the last that is not withdrawn."""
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
    if version == tool.canary_version:
        raise Failure(
            "conflict", f"Version {number} is a canary. Publish to complete it, or roll back to stop it."
        )
    return version


def _withdraw(version: ToolVersion) -> None:
    version.withdrawn_at = version.withdrawn_at or timezone.now()
    version.save(update_fields=["withdrawn_at"])
