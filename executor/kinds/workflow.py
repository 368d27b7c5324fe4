"""A stored graph of calls to other tools."""

import itertools
import re
from typing import Any

from executor.core.errors import AccountNeeded, Failure, StoppedByRule, mistake, printable, raised_by_tool
from executor.kinds.base import Derived, Findings, Kind, Submission, closed_schema
from executor.kinds.editor import FormField, Starter
from executor.kinds.job import Job
from executor.kinds.step_graph import (
    STEPS_SCHEMA,
    Step,
    StepOutcome,
    parse_steps,
    reference_mistakes,
    refuse_too_many,
    run_steps,
    step_mistakes,
)
from executor.kinds.step_references import Expander, references_in
from registry.definitions import Plan

_WHOLE_REFERENCE = re.compile(r"\{\{[^{}]+\}\}")
_INPUT_NAME = re.compile(r"input\.([^.\[]+)")
_STARTER_STEPS = [
    {"id": "found", "tool": "search_courses", "arguments": {"query": "{{input.topic}}"}},
    {"id": "first", "tool": "get_course", "arguments": {"id": "{{steps.found.result.rows.0.id}}"}},
]


class WorkflowKind(Kind):
    title = "Workflow"
    confined = True
    spec_schema = {
        "type": "object",
        "properties": {
            "steps": STEPS_SCHEMA | {"minItems": 1},
            "sequential": {"type": "boolean", "default": False},
            "output": {"description": "The result, built from references. By default, the last step's."},
        },
        "required": ["steps"],
        "additionalProperties": False,
    }
    form_fields = (
        FormField(
            "spec.steps",
            "Steps",
            "json",
            hint="Arguments may use {{input.NAME}} and {{steps.ID.result.PATH}}.",
            suggests="tool",
        ),
        FormField("spec.output", "Output", "json", hint="Left empty, it is the last step's result."),
        FormField("spec.sequential", "One step at a time, in this order", "switch", implied=False),
    )
    starter = Starter(
        "first_course",
        {"topic": "SQL"},
        {
            "description": "Return the first course on a topic. Fails if there is none.",
            "effect": "read",
            "spec": {"steps": _STARTER_STEPS},
        },
    )

    def check(self, submission: Submission) -> Findings:
        spec = submission.spec
        refuse_too_many(spec["steps"])
        steps = parse_steps(spec["steps"])
        step_ids = [step.id for step in steps]
        mistakes = step_mistakes(
            steps, "spec.steps", sequential=spec.get("sequential", False), has_input=True
        )
        mistakes += reference_mistakes(spec.get("output"), step_ids, "spec.output", has_input=True)
        mistakes += [
            mistake(f"spec.steps[{index}].arguments", "Must be an object, or one whole reference.")
            for index, step in enumerate(steps)
            if isinstance(step.arguments, str) and not _WHOLE_REFERENCE.fullmatch(step.arguments)
        ]

        inputs = dict.fromkeys(match[1] for path in references_in(spec) if (match := _INPUT_NAME.match(path)))
        parameters = closed_schema({name: {} for name in inputs})
        declared = (submission.parameters or parameters).get("properties", {})
        mistakes += [
            mistake("parameters.properties", f"The steps need {printable(name, 80)}. Declare it here.")
            for name in inputs
            if name not in declared
        ]
        tools = list(dict.fromkeys(step.tool for step in steps))
        return Findings(mistakes, Derived(parameters=parameters, effect="write"), Plan(tools=tools))

    def run(self, job: Job) -> Any:
        spec = job.version.definition.spec
        refuse_too_many(spec["steps"])
        steps = parse_steps(spec["steps"])
        scope: dict[str, Any] = {"input": job.version.parameters.outline.argument_defaults | job.arguments}
        failures: list[Failure] = []

        def call_step(step: Step, arguments: Any, refusal: Failure | None) -> StepOutcome:
            try:
                return StepOutcome(
                    succeeded=True, result=job.call_tool(step.tool, arguments, refusal, step.id)
                )
            except Failure as failure:
                failures.append(_workflow_failure(step, failure))
                return StepOutcome(succeeded=False)

        run_steps(steps, call_step, scope, sequential=spec.get("sequential", False), stop_on_failure=True)
        if failures:
            job.deadline.remaining()  # If the time ran out, that is the failure to report.
            raise failures[0]
        last_result = "{{steps." + steps[-1].id + ".result}}"
        try:
            return Expander(scope, keeps_files=True).expand(spec.get("output", last_result))
        except Failure as failure:
            message = f"In the workflow's output: {failure.message}"
            raise Failure("invalid_output", message, started=True) from None

    def steps(self, spec: dict[str, Any]) -> list[Step]:
        steps = parse_steps(spec["steps"])
        if spec.get("sequential"):
            for earlier, later in itertools.pairwise(steps):
                later.waits_for = {earlier.id}
        return steps


def _workflow_failure(step: Step, cause: Failure) -> Failure:
    """The workflow fails as its step did, with a message that names the step."""
    message = f"The step {step.id} ({step.tool}) failed: {cause.message}"
    if isinstance(cause, AccountNeeded | StoppedByRule):
        return cause.passed_on(message)
    failure = raised_by_tool(cause.code, message, cause.retry, None)
    failure.retry_after = cause.retry_after
    failure.fault = cause.fault
    failure.cause_fault = cause.cause_fault
    return failure
