"""What one caller would see of a toolset, and how much of a model's context that would take."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure, printable
from gateway import code_mode, discovery
from gateway.mcp.protocol import NEWEST
from gateway.mcp.tools import declare
from registry import jsontext
from registry.identity import RUN_CODE, TOOL_PERMISSIONS, Identity
from registry.models import Tool, Toolset

BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Preview:
    caller: str
    may_run_code: bool
    tools: list[tuple[ToolDeclaration, int]]  # Each comes with its tokens.
    is_partial: bool  # It covers only the tools about which the reader may ask for someone else.
    out_of_reach: list[
        str
    ]  # The toolset has these, the reader manages them, and the caller may not call them.

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.tools)

    @property
    def search_tokens(self) -> int:
        return estimate_tokens(discovery.SEARCH) + estimate_tokens(discovery.CALL)

    @property
    def code_tokens(self) -> int:
        return sum(map(estimate_tokens, code_mode.TOOLS))


def estimate_tokens(tool: ToolDeclaration) -> int:
    """Each model has its own tokenizer, so this goes by the size of what a client passes on to the model."""

    def measure(declaration: ToolDeclaration) -> int:
        listed = declare(declaration, NEWEST)
        offered = {field: listed[field] for field in ("name", "description", "inputSchema")}
        return math.ceil(len(jsontext.dumps(offered).encode(errors="replace")) / BYTES_PER_TOKEN)

    return tool.form("estimated tokens", measure)


def preview(reader: Identity, toolset: Toolset, caller_name: str) -> Preview:
    """An empty `caller_name` means the reader. For another caller, it tells no more than Explain would."""
    catalog = current_catalog()
    is_reader = caller_name in ("", reader.name)
    if not (is_reader or toolset.is_managed_by(reader)):
        raise Failure("forbidden", "Only those who manage this toolset can see it as another caller.")
    caller = reader if is_reader else catalog.caller(caller_name)
    if caller is None:
        raise Failure("not_found", f"There is no enabled caller named '{printable(caller_name, 140)}'.")
    offered = declarations_for(catalog, caller.in_toolset(toolset.name))
    permissions = (*TOOL_PERMISSIONS, "read_audit")
    sees_all = any(reader.may_everywhere(permission) for permission in (*permissions, "manage_access"))
    members = Tool.objects.live().chosen_by(toolset)
    known = set(
        (members if sees_all else members.covered_by(reader, *permissions)).values_list("name", flat=True)
    )
    shown: Iterable[ToolDeclaration] = (tool for tool in offered.values() if is_reader or tool.name in known)
    return Preview(
        caller=caller.name,
        may_run_code=caller.may_somewhere(RUN_CODE),
        tools=[(tool, estimate_tokens(tool)) for tool in shown],
        is_partial=not (is_reader or sees_all),
        out_of_reach=sorted(known - offered.keys()),
    )
