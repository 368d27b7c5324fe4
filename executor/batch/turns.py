"""The calls that a model asks for in one turn."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from executor.batch.batches import invoke_after
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.canaries import Audience
from executor.catalog.lookup import Catalog, current_catalog
from executor.core.errors import Failure
from executor.kinds.step_graph import MAX_PARALLEL_STEPS
from registry.identity import Identity

_NOT_APPROVED = ("approval_required", "approval_denied")


def may_write(catalog: Catalog, identity: Identity, name: str, audience: Audience | None) -> bool:
    """Whether this tool, or any that it can lead to, writes."""
    entry = catalog.entry(identity, name)
    entry = entry and entry.for_audience(audience)
    involved = [entry, *catalog.reachable(identity, entry.version, audience).values()] if entry else []
    return any(tool.version.writes for tool in involved)


def run_turn(calls: list[Call]) -> list[CallState]:
    """Neighbouring reads run together. A write waits for all the calls before it, and holds up all after it."""
    catalog = current_catalog()
    writes = [
        call.is_program or may_write(catalog, call.identity, call.tool, call.audience) for call in calls
    ]
    ended: list[CallState] = []

    def make_call(position: int) -> CallState:
        call = calls[position]
        call.position = position
        call.listed_before = [earlier.tool for earlier in calls[:position]]
        if writes[position] and any(state.failure and state.failure.code in _NOT_APPROVED for state in ended):
            call.refusal = Failure("skipped", "Not run, because an earlier call has not been approved.")
        return invoke_after([state.outcome for state in ended], call)

    with ThreadPoolExecutor(MAX_PARALLEL_STEPS, "turn") as threads:
        for are_writes, positions in itertools.groupby(range(len(calls)), key=writes.__getitem__):
            if are_writes or len(calls) == 1:
                for position in positions:
                    ended.append(make_call(position))
            else:
                ended.extend(threads.map(make_call, positions))
    return ended
