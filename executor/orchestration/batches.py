"""Many calls in one request. Each is authorized, limited and recorded by itself."""

import contextlib
import dataclasses
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from executor.calls import Call, Reply
from executor.catalog import current_catalog
from executor.errors import Failure, invalid_input
from executor.orchestration.graph import MOST_AT_ONCE, Step, read_steps, run_steps
from executor.pipeline import invoke
from executor.schemas.repair import parse_arguments


def run_batch(
    template: Call, listed: list[dict[str, Any]], *, sequential: bool, stop: bool
) -> list[dict[str, Any]]:
    for entry in listed:  # JSON text is parsed first, so that no result can change its structure.
        if isinstance(entry.get("arguments"), str) and "{{" in entry["arguments"]:
            with contextlib.suppress(Failure):
                entry["arguments"] = parse_arguments(entry["arguments"], False, [])
    steps, mistakes = read_steps(listed, "calls", sequential=sequential, has_input=False)
    if mistakes:
        raise invalid_input(mistakes)
    replies: dict[str, Reply] = {}

    def perform(step: Step, arguments: Any, refusal: Failure | None) -> tuple[bool, Any]:
        call = dataclasses.replace(template, tool=step.tool, arguments=arguments, refusal=refusal)
        reply = replies[step.id] = invoke(current_catalog(), call)
        return reply.failure is None, reply.result

    run_steps(steps, perform, {}, sequential=sequential, stop=stop)
    return [{"id": step.id} | replies[step.id].document() for step in steps]


def run_turn(calls: list[Call]) -> list[Reply]:
    """A model's calls. Neighbouring reads run together; a write waits for all before it, and holds up all after."""
    catalog, replies = current_catalog(), list[Reply]()

    def writes(call: Call) -> bool:
        entry = catalog.entry(call.identity, call.tool)
        return entry is not None and entry.version.writes

    def make(call: Call) -> Reply:
        return invoke(current_catalog(), call)

    with ThreadPoolExecutor(MOST_AT_ONCE, "turn") as threads:
        for writing, group in itertools.groupby(calls, writes):
            in_order = writing or len(calls) == 1
            replies += (map if in_order else threads.map)(make, group)
    return replies
