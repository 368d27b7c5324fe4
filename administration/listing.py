"""Finds tools for a reader, and builds the documents that describe them in the API."""

import re
from typing import Any

from executor.catalog.lookup import current_catalog, unknown_tool
from executor.core.errors import Failure, printable
from executor.redaction.schemas import widened_schema
from registry.identity import Identity
from registry.models import Tool, ToolVersion
from registry.redaction import RedactionPolicy

_MAX_DATABASE_INTEGER = 2**31 - 1
_MAX_BRIEF_DESCRIPTION = 160


def brief_document(tool: Tool) -> dict[str, str]:
    """Return the name, and the description's first paragraph on one short line."""
    paragraph = re.split(r"\n\s*\n", tool.shown.description.strip(), maxsplit=1)[0]
    return {"name": tool.name, "description": printable(" ".join(paragraph.split()), _MAX_BRIEF_DESCRIPTION)}


def public_document(tool: Tool) -> dict[str, Any]:
    """Return what a caller of the tool may see, which leaves out its code and policy."""
    definition = tool.shown.definition
    return {
        "name": tool.name,
        "version": tool.shown.number,
        "description": definition.description,
        "parameters": definition.public_parameters,
        "returns": widened_schema(definition.returns, RedactionPolicy.from_document(tool.redact)),
        "effect": definition.effect,
        "tags": tool.tags,
    }


def version_document(tool: Tool, version: ToolVersion) -> dict[str, Any]:
    """Return one version's whole definition, and the names of the fields that Toolcrib derived."""
    return {
        "name": tool.name,
        "version": version.number,
        "state": version.state_in(tool),
        **version.written,
        **version.derived,
        "derived": list(version.derived),
    }


def full_document(tool: Tool, version: ToolVersion | None = None) -> dict[str, Any]:
    """Return what a manager sees, with code and policy. Sending it back unchanged changes nothing."""
    return {
        **version_document(tool, version or tool.shown),
        **tool.policy(),
        "published_version": tool.published and tool.published.number,
        "draft_version": tool.draft and tool.draft.number,
        **({"canary": tool.canary.document()} if tool.canary else {}),
        "archived": tool.archived_at is not None,
        "revision": tool.revision,
        "updated_at": tool.updated_at.isoformat(),
    }


def document_for(reader: Identity, tool: Tool) -> dict[str, Any]:
    """Return the fullest document of the tool that this reader may see."""
    return full_document(tool) if tool.is_managed_by(reader) else public_document(tool)


def visible_tool(reader: Identity, name: str, *, archived_too: bool = False) -> Tool:
    """Return a tool that the reader manages or may call. Any other looks as if it did not exist."""
    tools = Tool.objects.with_details().named(name)
    managed = tools.managed_by(reader)
    tool = (managed if archived_too else managed.current()).first() or tools.callable_by(reader).first()
    if tool is None:
        raise unknown_tool(name, current_catalog().similar_names(reader, name))
    return tool


def managed_tool(reader: Identity, name: str) -> Tool:
    """Return a tool that the reader manages, even an archived one."""
    tool = visible_tool(reader, name, archived_too=True)
    if not tool.is_managed_by(reader):
        raise Failure(
            "forbidden", f"You may call {name}, but managing it needs edit_tools or set_policy for it."
        )
    return tool


def numbered_version(tool: Tool, number: int) -> ToolVersion:
    version = tool.versions.filter(number=number).first() if 0 < number <= _MAX_DATABASE_INTEGER else None
    if version is None:
        raise Failure("not_found", f"{tool.name} has no version {number}.")
    return version
