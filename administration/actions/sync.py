"""Registers the deployment's functions as tools. Code comes from the module, and policy from the database."""

import logging

from administration.actions.tools import save_tool, set_policy
from administration.actions.versions import publish
from administration.changes import changing, log_change
from executor.core.errors import Failure
from executor.kinds import is_from_deployment
from executor.kinds.functions import discovery
from registry.identity import SYNC
from registry.models import Tool

logger = logging.getLogger(__name__)


def sync_functions() -> dict[str, list[str]]:
    """The names of the tools that were added, updated and disabled. All or nothing."""
    functions = discovery.functions()
    report: dict[str, list[str]] = {"added": [], "updated": [], "disabled": [], "held back": []}
    drafts = []
    with changing():
        for name, function in functions.items():
            tool = Tool.objects.with_details().named(name).first()
            if tool and tool.archived_at and is_from_deployment(tool.shown.kind):
                continue
            is_function = tool is not None and is_from_deployment(tool.shown.kind)
            if tool and not is_function and not tool.archived_at:
                kind = tool.shown.kind
                raise Failure(
                    "conflict",
                    f"Two tools are named {name}: {function.qualified_name} and a stored {kind} tool.",
                )
            written = tool.shown.written if tool and is_function else {"kind": "function"}
            revived = {"enabled": True} if tool and tool.function_missing else {}
            if written.get("spec") == function.spec and not revived and _derives_alike(tool, function):
                continue
            try:
                tested = bool(written.get("tests"))  # They cannot run inside this transaction.
                saved = save_tool(SYNC, name, written | {"spec": function.spec}, draft=tested)
                saved.tool = set_policy(SYNC, name, revived) if revived else saved.tool
                drafts += [(name, saved.version.number)] * tested
            except Failure as failure:
                raise Failure(failure.code, f"{function.qualified_name}: {failure.message}") from None
            Tool.objects.named(name).update(function_missing=False)
            if tool is None or saved.tool.revision != tool.revision:
                report["updated" if tool else "added"].append(name)
        for tool in (
            Tool.objects.current().of_kind("function").filter(enabled=True).exclude(name__in=functions)
        ):
            tool.enabled, tool.function_missing, tool.revision = False, True, tool.revision + 1
            tool.save()
            log_change(SYNC, "policy", "tool", tool.name, {"enabled": True}, {"enabled": False})
            report["disabled"].append(tool.name)
    for name, number in drafts:
        try:
            publish(SYNC, name, number)
        except Failure as failure:
            logger.warning("The new version of %s stays a draft. %s", name, failure.message)
            report["held back"].append(name)
    return report


def _derives_alike(tool: Tool | None, function: discovery.Function) -> bool:
    """A model that the function takes may live in another module, and have changed there."""
    parameters = function.signature.parameters
    return tool is not None and tool.shown.derived.get("parameters", parameters) == parameters
