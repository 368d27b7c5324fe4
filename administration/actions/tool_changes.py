"""The steps that every change to a tool shares: checking its revision, saving it and logging the change."""

import contextlib
from collections.abc import Iterator
from typing import Any

from django.utils import timezone

from administration.changes import changing, log_change, require, require_somewhere
from administration.listing import full_document, managed_tool
from administration.publishing.saved_test_secrets import masked_tests
from executor.core.errors import Failure
from registry.identity import Identity
from registry.models import Tool, ToolVersion


@contextlib.contextmanager
def changing_tool(
    actor: Identity, action: str, name: str, revision: int | None, permission: str = "edit_tools"
) -> Iterator[Tool]:
    """Yield a tool that the actor may change. Afterwards save it, and log the change as `action`."""
    require_somewhere(actor, permission, "This")
    with changing():
        tool = managed_tool(actor, name)
        require(actor, permission, tool.owner_name, "This")
        require_revision(tool, revision)
        before = logged_document(tool)
        yield tool
        save_and_log(actor, action, tool, before)


def require_revision(tool: Tool, revision: int | None) -> None:
    """Raise `stale_edit` unless the tool is at this revision. 0 expects no tool, and None accepts any."""
    if revision == 0 and tool.pk:
        raise Failure(
            "stale_edit", f"There is already a tool named {tool.name}. Edit it, or choose another name."
        )
    if revision is not None and revision != tool.revision:
        raise Failure(
            "stale_edit", f"{tool.name} has changed since you read it. Read it again, and redo your edit."
        )


def save_and_log(
    actor: Identity,
    action: str,
    tool: Tool,
    before: Any,
    version: ToolVersion | None = None,
    *,
    reason: str = "",
) -> None:
    """Save the tool under a new revision and log the change, if it differs from the document `before`."""
    after = logged_document(tool, version)
    if after != before:
        tool.revision += 1
        tool.updated_at = timezone.now()
        tool.save()
        log_change(actor, action, "tool", tool.name, before, after | ({"reason": reason} if reason else {}))


def logged_document(tool: Tool, version: ToolVersion | None = None) -> dict[str, Any]:
    """Return the tool as the change log stores it: without secrets, or the fields that every save changes."""
    document = full_document(tool, version)
    del document["revision"], document["updated_at"]
    document["tests"] = masked_tests((version or tool.shown).definition)
    withdrawn = tool.versions.filter(withdrawn_at__isnull=False).order_by("number")
    return document | {"withdrawn_versions": list(withdrawn.values_list("number", flat=True))}
