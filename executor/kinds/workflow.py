"""A stored graph of calls to other tools."""

import re
from typing import Any

from executor.core.errors import Failure, mistake, printable, raised_by_tool
from executor.kinds.base import Findings, Job, closed_schema
from executor.kinds.step_graph import STEPS, Step, read_steps, reference_mistakes, run_steps
from executor.kinds.step_references import Expander, references_in

SPEC = {
    "type": "object",
    "properties": {
        "steps": STEPS | {"minItems": 1},
        "sequential": {"type": "boolean", "default": False},
        "output": {"description": "The result, built from references. By default, the last step's."},
    },
    "required": ["steps"],
    "additionalProperties": False,
}


def check(name: str, definition: dict[str, Any]) -> Findings:
    spec = definition["spec"]
    steps, mistakes = read_steps(
        spec["steps"], "spec.steps", sequential=spec.get("sequential", False), has_input=True
    )
    mistakes += reference_mistakes(
        spec.get("output"), [step.id for step in steps], "spec.output", has_input=True
    )
    mistakes += [
        mistake(f"spec.steps[{index}].arguments", "Must be an object, or one whole reference.")
        for index, step in enumerate(steps)
        if isinstance(step.arguments, str) and not re.fullmatch(r"\{\{[^{}]+\}\}", step.arguments)
    ]
    inputs = [found[1] for path in references_in(spec) if (found := re.match(r"input\.([^.\[]+)", path))]
    parameters = closed_schema({name: {} for name in inputs})
    declared = definition.get("parameters", parameters).get("properties", {})
    mistakes += [
        mistake("parameters.properties", f"The steps need {printable(name, 80)}. Declare it here.")
        for name in dict.fromkeys(inputs)
        if name not in declared
    ]
    tools = list(dict.fromkeys(step.tool for step in steps))
    return Findings(mistakes, {"parameters": parameters, "effect": "write"}, {"tools": tools})


def run(job: Job) -> Any:
    definition = job.version.definition
    spec, properties = definition.spec, definition.parameters.get("properties", {})
    sequential = spec.get("sequential", False)
    steps, _ = read_steps(spec["steps"], "spec.steps", sequential=sequential, has_input=True)
    defaults = {
        name: item["default"]
        for name, item in properties.items()
        if isinstance(item, dict) and "default" in item
    }
    scope: dict[str, Any] = {"input": defaults | job.arguments}
    failures: list[tuple[Step, Failure]] = []

    def perform(step: Step, arguments: Any, refusal: Failure | None) -> tuple[bool, Any]:
        try:
            return True, job.call(step.tool, arguments, refusal)
        except Failure as failure:
            failures.append((step, failure))
            return False, None

    run_steps(steps, perform, scope, sequential=sequential, stop=True)
    if failures:
        job.deadline.remaining()
        step, cause = failures[0]
        failure = raised_by_tool(
            cause.code, f"The step {step.id} ({step.tool}) failed: {cause.message}", cause.retry, None
        )
        failure.retry_after, failure.fault = cause.retry_after, cause.fault
        raise failure
    try:
        return Expander(scope).expand(spec.get("output", f"{{{{steps.{steps[-1].id}.result}}}}"))
    except Failure as failure:
        raise Failure(
            "invalid_output", f"In the workflow's output: {failure.message}", started=True
        ) from None
