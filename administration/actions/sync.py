"""Registers the deployment's functions as tools. Code comes from the module, and policy from the database."""

import logging
from dataclasses import dataclass, field

from administration.actions.tools import save_tool, set_policy
from administration.actions.versions import SavedVersion, publish
from administration.changes import changing, log_change
from executor.core.errors import Failure
from executor.kinds import is_from_deployment
from executor.kinds.functions import discovery
from registry.identity import SYNC
from registry.models import Tool

logger = logging.getLogger(__name__)


@dataclass
class SyncReport:
    """The names of the tools that a sync changed."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    disabled: list[str] = field(default_factory=list)
    held_back: list[str] = field(default_factory=list)  # Their new version could not be published.

    def lines(self) -> list[str]:
        """Return one line of text for each change, such as "added get_weather"."""
        names_by_outcome = {
            "added": self.added,
            "updated": self.updated,
            "disabled": self.disabled,
            "held back": self.held_back,
        }
        return [f"{outcome} {name}" for outcome, names in names_by_outcome.items() for name in names]


def sync_functions() -> SyncReport:
    """Save a tool for each function, and disable the tools whose function is gone, in one transaction.

    Saved tests cannot run inside that transaction. So a tool that has tests is saved as a draft, and
    published afterwards. So is one with rules, so that a misfit holds back no other tool.
    """
    functions = discovery.functions()
    report = SyncReport()
    drafts: dict[str, int] = {}  # The number of each tool's draft.
    with changing():
        for name, function in functions.items():
            tool = Tool.objects.with_details().named(name).first()
            if tool and not _needs_saving(tool, function):
                continue
            may_be_held_back = _has_tests_or_rules(tool)
            saved = _save_function(name, function, tool, draft=may_be_held_back)
            if may_be_held_back:
                drafts[name] = saved.version.number
            if tool is None:
                report.added.append(name)
            elif saved.tool.revision != tool.revision:
                report.updated.append(name)
        report.disabled = _disable_all_except(list(functions))
    for name, number in drafts.items():
        try:
            publish(SYNC, name, number)
        except Failure as failure:
            # The details are left out, since a failed test quotes values, which may be secret.
            places = ", ".join(detail["path"] for detail in failure.details) or failure.code
            logger.warning(
                "The new version of %s stays a draft, because of %s. Open it in the editor.", name, places
            )
            report.held_back.append(name)
    return report


def _needs_saving(tool: Tool, function: discovery.Function) -> bool:
    """Return whether the stored tool of the function's name is out of date. Raise if it is another tool."""
    version = tool.shown
    if not is_from_deployment(version.kind):
        if tool.archived_at:
            return True  # The name is free for the function to take.
        raise Failure(
            "conflict",
            f"Two tools are named {tool.name}: {function.qualified_name} and a stored {version.kind} tool.",
        )
    if tool.archived_at:
        return False  # Someone archived it on purpose.
    # The spec can stay the same while a parameter's class, defined in a library, has changed.
    parameters = function.signature.parameters
    parameters_changed = version.derived.get("parameters", parameters) != parameters
    return tool.function_missing or version.written.get("spec") != function.spec or parameters_changed


def _has_tests_or_rules(tool: Tool | None) -> bool:
    if tool is None or not is_from_deployment(tool.shown.kind):
        return False
    return bool(tool.shown.written.get("tests") or (tool.rules and tool.published))


def _save_function(
    name: str, function: discovery.Function, tool: Tool | None, *, draft: bool
) -> SavedVersion:
    """Save the function's spec, keeping what people have written in the tool's other fields."""
    written = tool.shown.written if tool and is_from_deployment(tool.shown.kind) else {"kind": "function"}
    try:
        saved = save_tool(SYNC, name, written | {"spec": function.spec}, draft=draft)
        if tool and tool.function_missing:
            saved.tool = set_policy(SYNC, name, {"enabled": True})
    except Failure as failure:
        raise Failure(failure.code, f"{function.qualified_name}: {failure.message}") from None
    Tool.objects.named(name).update(function_missing=False)
    return saved


def _disable_all_except(names: list[str]) -> list[str]:
    """Disable every function tool that is not named here, and return the names of those."""
    disabled = []
    for tool in Tool.objects.current().of_kind("function").filter(enabled=True).exclude(name__in=names):
        tool.enabled = False
        tool.function_missing = True
        tool.revision += 1
        tool.save()
        log_change(SYNC, "policy", "tool", tool.name, {"enabled": True}, {"enabled": False})
        disabled.append(tool.name)
    return disabled
