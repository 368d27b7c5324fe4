"""A tool's canary in a file, where it is `canary: {percent, definition}` beside the published definition."""

from dataclasses import dataclass, field
from typing import Any

from administration.actions import tools, versions
from administration.actions.canaries import store_canary
from administration.listing import managed_tool
from administration.publishing import documents
from administration.publishing.definitions import CheckedDefinition
from executor.catalog.environments import EnvironmentState
from executor.core.errors import Detail, invalid_definition, mistake
from executor.schemas.builders import record
from registry.identity import Identity
from registry.models import Tool

_ENTRY = record(
    {"percent": documents.CANARY_PERCENT, "definition": {"type": "object"}}, "percent", "definition"
)


@dataclass(frozen=True)
class CheckedCanary:
    percent: int
    definition: CheckedDefinition


@dataclass
class AppliedCanaries:
    started: list[Tool] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def without_canary(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name != "canary"}


def canary_definitions(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return those that are objects. The entries have not been checked yet."""
    canaries = [entry["canary"] for entry in entries if isinstance(entry.get("canary"), dict)]
    return [canary["definition"] for canary in canaries if isinstance(canary.get("definition"), dict)]


def check_canary(
    actor: Identity,
    entry: dict[str, Any],
    new_urls: dict[str, str],
    new_environments: dict[str, EnvironmentState],
) -> CheckedCanary | None:
    """Check the canary of a tool's entry, if it defines one. This may run its code, so hold no transaction."""
    canary = entry.get("canary")
    if canary is None or documents.is_canary_as_read(canary):
        return None
    if mistakes := documents.mistakes_in(canary, _ENTRY, "canary"):
        raise invalid_definition(mistakes)
    checked = tools.check_tool(actor, entry["name"], canary["definition"], new_urls, new_environments)
    mistakes = checked.mistakes + [
        mistake(name, "Both versions share one policy. Set this beside `canary`.")
        for name in canary["definition"]
        if name in documents.POLICY_FIELDS
    ]
    if mistakes:
        raise invalid_definition([_within_definition(each) for each in mistakes])
    return CheckedCanary(int(canary["percent"]), checked)


def _within_definition(detail: Detail) -> Detail:
    return mistake(f"canary.definition.{detail['path']}".rstrip("."), detail["message"], detail.get("line"))


def apply_canary(
    actor: Identity, entry: dict[str, Any], wanted: CheckedCanary | None, applied: AppliedCanaries
) -> None:
    """Call this once every published version is stored. An entry that does not mention a canary leaves it running."""
    name = entry["name"]
    tool = managed_tool(actor, name)
    if wanted is None:
        if tool.canary and "canary" not in entry:
            applied.warnings.append(
                f"{name}: Version {tool.canary.version.number} goes on as a canary, though the file leaves it out. "
                "`canary: null` would stop it."
            )
        elif tool.canary and entry["canary"] is None:
            versions.rollback(actor, name)
        return
    digest = wanted.definition.digest
    if tool.canary and tool.canary.version.digest == digest:
        store_canary(actor, name, None, percent=wanted.percent)
    elif digest == tool.shown.digest:
        raise invalid_definition(
            [mistake("canary", "It is the same as the published definition. Remove it.")]
        )
    elif failed := tool.failed_canary(digest):
        applied.warnings.append(
            f"{name}: Its canary was not started again, because Toolcrib rolled it back. {failed.reason} "
            f"Change its definition, or publish version {failed.version.number} as a canary yourself."
        )
    else:
        if tool.canary:
            versions.rollback(actor, name)
        version = tools.store_version(actor, tool, wanted.definition)
        applied.started.append(store_canary(actor, name, version.number, percent=wanted.percent).tool)
