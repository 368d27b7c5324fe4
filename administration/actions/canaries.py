"""Starting a canary release, changing its percentage, stopping it, and rolling back one that fails.

`versions.publish` completes a canary, and `versions.rollback` stops one too.
"""

import logging
from typing import Any

from administration.actions.dependencies import require_dependencies
from administration.actions.tool_changes import changing_tool, logged_document, save_and_log
from administration.actions.versions import SavedVersion, end_canary, mark_published
from administration.changes import changing
from administration.listing import numbered_version
from administration.publishing import documents
from administration.publishing.compatibility import canary_obstacles
from administration.publishing.pre_publish_tests import AppliedChange, commit_if_tests_pass
from administration.publishing.rule_checks import require_fitting_rules
from administration.publishing.sequential_test import MAX_EARLIER_CALLS, Counts
from executor.alerts.events import CANARY_STOPPED
from executor.alerts.outbox import Alert, page_url, raise_alert
from executor.audit.canary_counts import blames_tool
from executor.core.errors import Failure, invalid_input, mistake
from executor.kinds import is_from_deployment
from registry.identity import CANARY_CHECK, Identity
from registry.models import CallRecord, Canary, CanaryTally, Tool, ToolVersion
from registry.models.audit import TRIAL_DOORS
from registry.models.canaries import FAILED, STOPPED

logger = logging.getLogger(__name__)


def publish_canary(
    actor: Identity, name: str, number: int | None = None, *, percent: int, revision: int | None = None
) -> SavedVersion:
    """Let a share of callers and users run a version, if its saved tests pass.

    By default it is the running canary, whose percentage then changes, or else the draft.
    """
    if mistakes := documents.mistakes_in(percent, documents.CANARY_PERCENT, "canary.percent"):
        raise invalid_input(mistakes)

    def change() -> AppliedChange[SavedVersion]:
        saved = store_canary(actor, name, number, percent=percent, revision=revision)
        return AppliedChange(result=saved, newly_live=[], new_canaries=saved.newly_live)

    return commit_if_tests_pass(actor, change)


def store_canary(
    actor: Identity, name: str, number: int | None, *, percent: int, revision: int | None = None
) -> SavedVersion:
    """Like `publish_canary`, but it runs no tests, so call it in `commit_if_tests_pass`."""
    with changing_tool(actor, "canary", name, revision) as tool:
        version = tool.next_to_publish if number is None else numbered_version(tool, number)
        is_new = tool.canary is None
        if tool.canary is None:
            _start(actor, tool, version, percent)
        elif tool.canary.version == version:
            tool.canary.percent = percent
            tool.canary.save(update_fields=["percent"])
        else:
            message = (
                f"Version {tool.canary.version.number} is a canary already. Complete or stop that first."
            )
            raise Failure("conflict", message)
    return SavedVersion(tool=tool, version=version, went_live=is_new)


def _start(actor: Identity, tool: Tool, version: ToolVersion, percent: int) -> None:
    baseline = tool.published
    if baseline is None or tool.archived_at:
        message = f"{tool.name} has no live version to compare a canary with. Publish it to everyone."
        raise Failure("conflict", message)
    if is_from_deployment(version.kind) or is_from_deployment(baseline.kind):
        message = "A function tool cannot have a canary, because a server holds only one version of its code."
        raise Failure("conflict", message)
    if version == baseline:
        message = f"Version {version.number} is the published one. Save a draft, or name another version."
        raise Failure("conflict", message)
    require_dependencies(actor, tool.name, version.parsed_plan)
    if obstacles := canary_obstacles(tool.name, baseline, version):
        lead = f"Version {version.number} cannot be a canary, because callers are shown version {baseline.number}."
        details = [mistake("canary", obstacle) for obstacle in obstacles]
        raise Failure("invalid_definition", " ".join([lead, *obstacles]), details=details)
    require_fitting_rules(tool, version)
    CanaryTally.objects.filter(canary__version__tool=tool).delete()
    mark_published(tool, version)
    earlier = _earlier_counts(tool, baseline)
    tool.canary = Canary.objects.create(
        version=version,
        baseline=baseline,
        percent=percent,
        earlier_calls=int(earlier.calls),
        earlier_failures=int(earlier.failures),
        started_by=actor.name,
    )


def _earlier_counts(tool: Tool, version: ToolVersion) -> Counts:
    latest = CallRecord.objects.filter(tool=tool.name).order_by("-started_at")[:MAX_EARLIER_CALLS]
    counts = Counts()
    for number, door, cached, outcome, error in latest.values_list(
        "version", "door", "cached", "outcome", "error"
    ):
        failed = outcome != "replayed" and blames_tool(error)
        if (
            number == version.number
            and door not in TRIAL_DOORS
            and not cached
            and (failed or outcome == "ok")
        ):
            counts += Counts(1, failed)
    return counts


def stop_canary(actor: Identity, name: str, number: int, *, revision: int | None = None) -> None:
    """Unlike a rollback, this leaves the published version alone if the canary has ended meanwhile."""
    with changing_tool(actor, "rollback", name, revision) as tool:
        if tool.canary is None or tool.canary.version.number != number:
            raise Failure("conflict", f"Version {number} is not a canary any more.")
        end_canary(tool, STOPPED)


def roll_back_failed(canary: Canary, reason: str, figures: dict[str, Any]) -> None:
    """Changes take turns, so of several servers that reach the same verdict, only the first finds it running."""
    with changing():
        tool = Tool.objects.with_details().filter(canary=canary).first()
        if tool is None:
            return
        before = logged_document(tool)
        end_canary(tool, FAILED, reason)
        save_and_log(CANARY_CHECK, "rollback", tool, before, reason=reason)
        summary = f"The canary of {tool.name} was rolled back. {reason}"
        data = {"tool": tool.name, "reason": reason}
        data |= {name: figures[name] for name in ("version", "percent", "old", "new")}
        raise_alert(Alert(CANARY_STOPPED, summary, data, tool.owner_name, page_url(f"/tools/{tool.name}")))
    logger.warning("%s", summary)
