"""Steps that run as soon as those they refer to have."""

import graphlib
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from executor.core.config import config
from executor.core.errors import Detail, Failure, mistake, printable
from executor.kinds.step_references import STEP_PATH, Expander, references_in

MOST_AT_ONCE = 32
STEP_FIELDS = {
    "id": {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,128}$", "examples": ["first"]},
    "tool": {"type": "string"},
    "arguments": {"type": ["object", "string", "null"]},
}
STEPS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": STEP_FIELDS,
        "required": ["tool"],
        "additionalProperties": False,
    },
}


@dataclass
class Step:
    id: str
    tool: str
    arguments: Any
    needs: set[str]


# Makes the step's call with these arguments, or notes the refusal. Returns whether it succeeded, and its result.
Perform = Callable[[Step, Any, Failure | None], tuple[bool, Any]]


def reference_mistakes(template: Any, ids: list[str], field: str, *, has_input: bool) -> list[Detail]:
    mistakes = []
    for path in dict.fromkeys(references_in(template)):
        step, shown = STEP_PATH.fullmatch(path), "{{" + printable(path, 100) + "}}"
        if step and step[1] not in ids:
            mistakes.append(mistake(field, f"{shown} names an unknown step. The steps are {', '.join(ids)}."))
        elif not step and not (has_input and path.startswith("input")):
            mistakes.append(mistake(field, f"{shown} must have the form {{{{steps.ID.result.PATH}}}}."))
    return mistakes[:10]


def read_steps(
    listed: list[dict[str, Any]], field: str, *, sequential: bool, has_input: bool
) -> tuple[list[Step], list[Detail]]:
    """`listed` fits STEPS. A step without an id is known by its position, from 0."""
    if len(listed) > config.max_batch_calls:
        raise Failure("too_large", f"There may be at most {config.max_batch_calls} calls at a time.")
    ids = [entry.get("id", str(index)) for index, entry in enumerate(listed)]
    steps, mistakes = [], []
    for index, (own, entry) in enumerate(zip(ids, listed, strict=True)):
        place, arguments = f"{field}[{index}]", entry.get("arguments")
        needs = {found[1] for path in references_in(arguments) if (found := STEP_PATH.fullmatch(path))}
        steps.append(Step(own, entry["tool"], arguments, needs))
        mistakes += reference_mistakes(arguments, ids, f"{place}.arguments", has_input=has_input)
        if own in ids[:index]:
            mistakes.append(mistake(f"{place}.id", f"Another step has the id {own}."))
        if sequential and (later := needs & set(ids[index + 1 :])):
            mistakes.append(mistake(f"{place}.arguments", f"Refers to {min(later)}, which runs after it."))
    try:
        graphlib.TopologicalSorter({step.id: step.needs for step in steps}).prepare()
    except graphlib.CycleError as cycle:
        mistakes.append(mistake(field, f"The references form a cycle: {' → '.join(cycle.args[1])}."))
    return steps, mistakes


def run_steps(
    steps: list[Step], perform: Perform, scope: dict[str, Any], *, sequential: bool, stop: bool
) -> None:
    """Each result is put into `scope` under steps.ID.result."""
    results = scope["steps"] = {}
    waiting, failed = list(steps), list[str]()
    running: dict[Future[tuple[bool, Any]], Step] = {}
    width = 1 if sequential else MOST_AT_ONCE
    with ThreadPoolExecutor(width, "step") as threads:
        while waiting or running:
            ready = [step for step in waiting if step.needs <= {*results, *failed}]
            for step in ready[: width - len(running)]:
                waiting.remove(step)
                blockers = [other for other in failed if stop or other in step.needs]
                running[threads.submit(perform, step, *_prepared(step, scope, blockers))] = step
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step, (succeeded, result) = running.pop(future), future.result()
                if succeeded:
                    results[step.id] = {"result": result}
                else:
                    failed.append(step.id)


def _prepared(step: Step, scope: dict[str, Any], blockers: list[str]) -> tuple[Any, Failure | None]:
    if blockers:
        return step.arguments, Failure("skipped", f"Not run, because the step {blockers[0]} did not succeed.")
    try:
        return Expander(scope).expand(step.arguments), None
    except Failure as failure:
        return step.arguments, failure
