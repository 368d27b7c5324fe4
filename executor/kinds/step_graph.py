"""The steps of a workflow or a batch. Each runs as soon as the steps that it refers to have."""

import graphlib
from collections.abc import Callable, Sized
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.core.config import config
from executor.core.errors import Detail, Failure, mistake, printable
from executor.kinds.step_references import STEP_PATH, Expander, references_in

MAX_PARALLEL_STEPS = 32
STEP_FIELDS = {
    "id": {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,128}$", "examples": ["first"]},
    "tool": {"type": "string"},
    "arguments": {"type": ["object", "string", "null"]},
}
STEPS_SCHEMA = {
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
    arguments: Any  # These may hold references, which are expanded just before the step runs.
    waits_for: set[str]


class StepOutcome(NamedTuple):
    succeeded: bool
    result: Any = None


# Makes a step's call with the expanded arguments. Given a Failure, it records that instead of running the tool.
CallStep = Callable[[Step, Any, Failure | None], StepOutcome]


def refuse_too_many(steps: Sized) -> None:
    if len(steps) > config.max_batch_calls:
        raise Failure("too_large", f"There may be at most {config.max_batch_calls} calls at a time.")


def parse_steps(listed: list[dict[str, Any]]) -> list[Step]:
    """`listed` fits STEPS_SCHEMA. A step without an id is known by its position, from 0."""
    steps = []
    for index, written in enumerate(listed):
        arguments = written.get("arguments")
        referred_to = {match[1] for path in references_in(arguments) if (match := STEP_PATH.fullmatch(path))}
        steps.append(Step(written.get("id", str(index)), written["tool"], arguments, referred_to))
    return steps


def tools_listed_before(steps: list[Step]) -> dict[str, list[str]]:
    """For each step's id, the tools of the steps listed before it, except those that wait for it."""
    return {
        step.id: [earlier.tool for earlier in steps[:index] if step.id not in earlier.waits_for]
        for index, step in enumerate(steps)
    }


def step_mistakes(steps: list[Step], field: str, *, sequential: bool, has_input: bool) -> list[Detail]:
    """Finds repeated ids, and references that no order of running could satisfy."""
    ids = [step.id for step in steps]
    mistakes = []
    for index, step in enumerate(steps):
        place = f"{field}[{index}]"
        mistakes += reference_mistakes(step.arguments, ids, f"{place}.arguments", has_input=has_input)
        if step.id in ids[:index]:
            mistakes.append(mistake(f"{place}.id", f"Another step has the id {step.id}."))
        if sequential and (later := step.waits_for & set(ids[index + 1 :])):
            mistakes.append(mistake(f"{place}.arguments", f"Refers to {min(later)}, which runs after it."))
    try:
        graphlib.TopologicalSorter({step.id: step.waits_for for step in steps}).prepare()
    except graphlib.CycleError as cycle:
        mistakes.append(mistake(field, f"The references form a cycle: {' → '.join(cycle.args[1])}."))
    return mistakes


def reference_mistakes(template: Any, ids: list[str], field: str, *, has_input: bool) -> list[Detail]:
    """The first ten references that are malformed or name an unknown step. A batch has no input to refer to."""
    mistakes = []
    for path in dict.fromkeys(references_in(template)):
        step, shown = STEP_PATH.fullmatch(path), "{{" + printable(path, 100) + "}}"
        if step and step[1] not in ids:
            mistakes.append(mistake(field, f"{shown} names an unknown step. The steps are {', '.join(ids)}."))
        elif not step and not (has_input and path.startswith("input")):
            mistakes.append(mistake(field, shown + " must have the form {{steps.ID.result.PATH}}."))
    return mistakes[:10]


def run_steps(
    steps: list[Step], call_step: CallStep, scope: dict[str, Any], *, sequential: bool, stop_on_failure: bool
) -> None:
    """Passes every step to `call_step`, even a skipped one, and puts each result into `scope` as steps.ID.result."""
    results = scope["steps"] = {}
    waiting = list(steps)
    failed: list[str] = []
    running: dict[Future[StepOutcome], Step] = {}
    max_running = 1 if sequential else MAX_PARALLEL_STEPS
    with ThreadPoolExecutor(max_running, "step") as threads:
        while waiting or running:
            ready = [step for step in waiting if step.waits_for <= {*results, *failed}]
            for step in ready[: max_running - len(running)]:
                waiting.remove(step)
                blockers = [other for other in failed if stop_on_failure or other in step.waits_for]
                arguments, refusal = _arguments_or_refusal(step, scope, blockers)
                running[threads.submit(call_step, step, arguments, refusal)] = step
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                step, outcome = running.pop(future), future.result()
                if outcome.succeeded:
                    results[step.id] = {"result": outcome.result}
                else:
                    failed.append(step.id)


def _arguments_or_refusal(
    step: Step, scope: dict[str, Any], blockers: list[str]
) -> tuple[Any, Failure | None]:
    """The expanded arguments; or the arguments as written, with the reason why the step cannot run."""
    if blockers:
        return step.arguments, Failure("skipped", f"Not run, because the step {blockers[0]} did not succeed.")
    try:
        return Expander(scope).expand(step.arguments), None
    except Failure as failure:
        return step.arguments, failure
