"""Looks ahead from a call to the tools and connections that it needs. Dry runs and Explain both ask here."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from executor.call.request import Call
from executor.catalog.canaries import Audience
from executor.catalog.compiled import CompiledVersion
from executor.catalog.entries import CatalogEntry
from executor.catalog.lookup import Catalog
from executor.connections.sql_writes import not_writable
from executor.core.config import config
from executor.core.errors import Failure
from executor.guards import approvals
from executor.kinds import KINDS
from executor.pipeline.arguments import BIND_SOURCES
from registry.identity import Identity


class Obstacle(NamedTuple):
    """Why a call that is admitted would still fail."""

    cause: Literal["tool", "connection", "steps"]
    name: str  # This is the tool or the connection at fault.
    failure: Failure  # It has the code and the status that the real call would get.
    is_certain: bool  # A workflow always reaches its steps, while code may not use all that it declares.


@dataclass
class Lookahead:
    obstacles: list[Obstacle] = field(default_factory=list)
    entries: dict[str, CatalogEntry] = field(default_factory=dict)  # The caller may call these.
    certain_calls: Counter[str] = field(default_factory=Counter)  # Every run makes these nested calls.
    # For user_id and session_id, a tool that every run reaches and that has a parameter bound to it.
    bound_by: dict[str, str] = field(default_factory=dict)


class _Visit(NamedTuple):
    name: str
    version: CompiledVersion
    depth: int
    is_certain: bool


def look_ahead(
    catalog: Catalog, identity: Identity, name: str, version: CompiledVersion, audience: Audience | None
) -> Lookahead:
    ahead = Lookahead(entries=catalog.reachable(identity, version, audience))
    obstacles: dict[tuple[str, str], Obstacle] = {}
    unvisited = [_Visit(name, version, 0, is_certain=True)]
    possible = {name}
    while unvisited:
        visit = unvisited.pop()
        definition = visit.version.definition
        steps = (
            [step.tool for step in KINDS[definition.kind].steps(definition.spec)] if visit.is_certain else []
        )
        for obstacle in _missing(catalog, visit, ahead.entries, steps):
            if obstacle.is_certain or (obstacle.cause, obstacle.name) not in obstacles:
                obstacles[obstacle.cause, obstacle.name] = obstacle
        if visit.is_certain:
            ahead.bound_by |= {
                source: visit.name for source in definition.bind.values() if BIND_SOURCES[source]
            }
        ahead.certain_calls.update(steps)
        if steps and (failure := _beyond_limits(name, visit.depth + 1, ahead.certain_calls.total())):
            obstacles["steps", name] = Obstacle("steps", name, failure, is_certain=True)
            break
        callees = steps or [tool for tool in visit.version.plan.tools if tool not in possible]
        possible.update(callees)
        unvisited += [
            _Visit(tool, ahead.entries[tool].version, visit.depth + 1, is_certain=bool(steps))
            for tool in callees
            if tool in ahead.entries
        ]
    ahead.obstacles = sorted(obstacles.values(), key=lambda obstacle: not obstacle.is_certain)
    try:
        approvals.refuse_repeated_steps(version, ahead.entries)
    except Failure as failure:
        ahead.obstacles.insert(0, Obstacle("steps", name, failure, is_certain=True))
    return ahead


def _missing(
    catalog: Catalog, visit: _Visit, entries: dict[str, CatalogEntry], steps: list[str]
) -> list[Obstacle]:
    plan = visit.version.plan
    obstacles = []
    for tool in plan.tools:
        if tool not in entries:
            verb = "calls" if tool in steps else "can call"
            message = f"{visit.name} {verb} {tool}, and no tool of that name is available to you."
            obstacles.append(
                Obstacle("tool", tool, Failure("unknown_tool", message, started=True), tool in steps)
            )
    for connection, kinds in plan.connections.items():
        if catalog.connection_kinds().get(connection) not in kinds:
            message = (
                f"{visit.name} needs the {' or '.join(kinds)} connection {connection}, and there is none."
            )
            # A kind that is built on one connection names the one kind that it needs.
            is_certain = visit.is_certain and len(kinds) == 1
            obstacles.append(
                Obstacle("connection", connection, Failure("tool_error", message, started=True), is_certain)
            )
        elif connection in plan.writes_to and not catalog.connection(connection, kinds[0]).address.writable:
            failure = Failure("tool_error", not_writable(connection), started=True)
            obstacles.append(Obstacle("connection", connection, failure, visit.is_certain))
    return obstacles


def _beyond_limits(name: str, depth: int, calls: int) -> Failure | None:
    if depth > config.max_call_depth:
        message = f"The steps of {name} nest more than {config.max_call_depth} deep."
    elif calls > config.max_nested_calls:
        message = f"The steps of {name} make more than {config.max_nested_calls} calls."
    else:
        return None
    return Failure("resource_limit", message, started=True)


def refuse_if_obstructed(catalog: Catalog, call: Call, version: CompiledVersion) -> None:
    """Raises what a real call would meet once it had begun. A dry run ends with this."""
    ahead = look_ahead(catalog, call.identity, call.tool, version, call.audience)
    if ahead.obstacles:
        raise ahead.obstacles[0].failure
    for source, tool in ahead.bound_by.items():
        if getattr(call, source) is None:
            message = f"{tool} needs a {source}, and this call has none. {BIND_SOURCES[source]}"
            raise Failure("invalid_input", message, started=True)
