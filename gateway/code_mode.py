"""Code mode's two tools, search_tools and run_code, and what a model is told of a program's run."""

import dataclasses
from typing import Any

from executor.call.program import PROGRAM, ProgramCall
from executor.call.state import CallState
from executor.catalog.declarations import ToolDeclaration, declarations_for
from executor.catalog.lookup import Catalog
from executor.catalog.search import search
from executor.catalog.signatures import signature_of
from executor.connections.providers.base import Answer, ModelCall
from gateway import discovery
from registry.definitions import Definition
from registry.identity import RUN_CODE, Identity

DEFAULT_LIMIT = 10
_MAX_OTHER_NAMES = 200

RUN = ToolDeclaration(RUN_CODE, PROGRAM.definition)
SEARCH = ToolDeclaration(
    discovery.SEARCH.name,
    Definition(
        "Find the tools that a program for run_code can call. Returns their signatures as typed Python.",
        {
            "type": "object",
            "properties": {
                "query": {
                    "type": "string",
                    "description": "What you want to do, or tools' names. Leave it out to see what there is.",
                },
                "limit": discovery.SEARCH.parameters["properties"]["limit"] | {"default": DEFAULT_LIMIT},
            },
            "additionalProperties": False,
        },
        "read",
    ),
)
TOOLS = (SEARCH, RUN)


def search_tools(catalog: Catalog, identity: Identity, sent: Any) -> str:
    """Runs search_tools with the arguments that a model sent."""
    arguments = discovery.arguments_for(SEARCH, sent, catalog.toolset_options(identity).ignore_arguments, [])
    return signatures(
        catalog, identity, arguments.get("query", ""), int(arguments.get("limit", DEFAULT_LIMIT))
    )


def signatures(catalog: Catalog, identity: Identity, query: str, limit: int) -> str:
    """The best matches as Python. Without a query or a match, it also names the caller's other tools."""
    tools = declarations_for(catalog, identity)
    if not tools:
        return "# No tool is available to you."
    if query.strip():
        named = [tools[word] for word in query.replace(",", " ").split()[:100] if word in tools]
        found = list(dict.fromkeys([*named, *search(catalog, identity, query, limit)]))[:limit]
        if found:
            return "\n\n".join(map(signature_of, found))
        parts, others = ["# No tool matches that."], list(tools)
    else:
        parts, others = [signature_of(tools[name]) for name in list(tools)[:limit]], list(tools)[limit:]
    if others:
        more = f" and {len(others) - _MAX_OTHER_NAMES:,} more" if len(others) > _MAX_OTHER_NAMES else ""
        parts.append(f"# Search by name for the signatures of: {', '.join(others[:_MAX_OTHER_NAMES])}{more}")
    return "\n\n".join(parts)


def answer_for_program(call: ModelCall, state: CallState) -> Answer:
    """Reads the reply and not the state, since a replayed run has only that."""
    reply = state.document()
    told = {"output": reply["output"], "calls": _summarized(reply["calls"], lists_writes=not reply["ok"])}
    if not reply["ok"]:
        error = {name: value for name, value in reply["error"].items() if name not in ("fault", "details")}
        if state.failure and state.failure.retry and state.failure.retry_after:
            error["retry_after_seconds"] = state.failure.retry_after
        return Answer(call, False, error | told)
    if reply["result"] is None and not reply["output"]:
        told["note"] = "The result is the value of the program's last line, if that is an expression."
    if attachments := state.outcome.attachments:
        attachments = dataclasses.replace(
            attachments, paths=[["result", *path] for path in attachments.paths]
        )
    return Answer(call, True, {"result": reply["result"]} | told, attachments)


def _summarized(calls: list[ProgramCall], *, lists_writes: bool) -> list[dict[str, Any]]:
    """Counts the calls that are alike, so that a loop costs few tokens. Each link to follow stays."""
    groups: dict[Any, dict[str, Any]] = {}
    for call in calls:
        error = call.get("error", {})
        is_apart = lists_writes and call["wrote"]
        alike = call["tool"], call["line"], error.get("code"), error.get("approval_id"), call["wrote"]
        key = call["call_id"] if is_apart else alike
        if key in groups:
            groups[key]["count"] = groups[key].get("count", 1) + 1
        else:
            left_out = ("call_id",) if is_apart else ("call_id", "arguments", "result")
            groups[key] = {name: value for name, value in call.items() if name not in left_out}
    return list(groups.values())
