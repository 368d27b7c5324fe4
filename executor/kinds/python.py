"""Code stored in the database, run in the sandbox."""

import dataclasses
import functools
import time
from typing import Any

from executor.catalog.environments import working_build
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure, invalid_input, mistake, printable, raised_by_tool
from executor.kinds.base import Findings, Kind, Submission
from executor.kinds.context_services import ContextServices
from executor.kinds.editor import FormField, Starter
from executor.kinds.job import Job
from executor.kinds.signature_checks import Signature, check_signature
from executor.sandbox import client
from executor.sandbox.builds import Build
from executor.sandbox.pool import WorkerKey
from executor.schemas.values import check_json_value
from registry.models.environments import BUILDING

_NAMES = {"type": "array", "items": {"type": "string"}, "maxItems": 100}
_LOADING_SECONDS = 5
_LOADING_WITH_PACKAGES_SECONDS = 30
_BUILD_WAIT_SECONDS = 30
_STARTER_CODE = '''def greet(name: str, excited: bool = False) -> str:
    """Return a greeting for someone.

    Args:
        name: Who to greet.
        excited: Whether to end with an exclamation mark.
    """
    return f"Hello, {name}" + ("!" if excited else ".")
'''


class PythonKind(Kind):
    title = "Python"
    confined = True
    holds_worker = True
    requires_description = False
    holds_nested_results = False
    spec_schema = {
        "type": "object",
        "properties": {
            "code": {"type": "string", "description": "Python source that defines the tool's function."},
            "connections": _NAMES | {"description": "Those that context.http and context.sql may use."},
            "tools": _NAMES | {"description": "Those that context.call may call."},
            "environment": {"type": ["string", "null"], "description": "Its packages may be imported."},
        },
        "required": ["code"],
        "additionalProperties": False,
    }
    form_fields = (
        FormField("spec.code", "Code", "code", language="python"),
        FormField(
            "spec.environment",
            "Environment",
            "choice",
            hint="For importing packages.",
            lists_environments=True,
        ),
        FormField(
            "spec.connections",
            "Connections that it may use",
            "words",
            hint="For context.http and context.sql.",
            suggests="connection",
            implied=[],
        ),
        FormField(
            "spec.tools",
            "Tools that it may call",
            "words",
            hint="For context.call.",
            suggests="tool",
            implied=[],
        ),
    )
    starter = Starter("greet", {"name": "Ada"}, {"spec": {"code": _STARTER_CODE}})

    def check(self, submission: Submission) -> Findings:
        environment = submission.spec.get("environment") or ""
        findings = _check_in_environment(submission, environment) if environment else _check_code(submission)
        findings.plan = dataclasses.replace(
            findings.plan,
            connections={name: ["http", "sql"] for name in submission.spec.get("connections", ())},
            tools=submission.spec.get("tools", []),
            environment=environment,
        )
        return findings

    def run(self, job: Job) -> Any:
        services = ContextServices(job)
        match client.exchange(_request_to_run(job, services)):
            case ["result", result]:
                return result
            case ["raised", str(code), str(message), bool() | None as retry, str(traceback)]:
                raise services.restore_details(raised_by_tool(code, message, retry, traceback))
            case ["crashed", str(summary), str(traceback)]:
                raise raised_by_tool("tool_error", f"The tool failed with {summary}", False, traceback)
            case ["bad_argument", str(path), str(message)]:
                raise invalid_input([{"path": printable(path, 200), "message": printable(message, 500)}])
            case ["not_json", str(reason)]:
                message = f"The result cannot be sent as JSON: {printable(reason, 500)}."
                raise Failure("invalid_output", message, started=True)
            case ["refused", [first, *_]]:
                message = f"The tool's code is no longer accepted. {_as_mistake(first)['message']}"
                raise Failure("tool_error", message, started=True)
        raise client.malformed_message()

    def is_expected_to_fail(self, spec: dict[str, Any]) -> bool:
        return "raise " in spec["code"]


def _source(name: str, spec: dict[str, Any]) -> client.Source:
    """The code without a byte order mark, and with Unix line endings."""
    code = spec["code"].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return client.Source(name, code)


def _request_to_run(job: Job, services: ContextServices) -> client.WorkerRequest:
    version, plan = job.version, job.version.plan
    # Code can keep state in its worker between calls, so by default that serves one user.
    owner = (version.digest, version.number, None if job.shares_worker else job.context.user_id)
    return client.WorkerRequest(
        WorkerKey(
            job.name,
            job.caller_scope,
            owner,
            version.definition.timeout_seconds,
            job.build,
            job.shares_worker,
        ),
        source=functools.partial(_source, job.name, version.definition.spec),
        request={
            "arguments": job.arguments,
            "context_parameters": plan.context_parameters,
            "streams": plan.streams,
            "nesting": config.max_nesting,
            "context": vars(job.context) if plan.context_parameters else None,
        },
        deadline=job.deadline,
        on_print=job.add_output,
        on_chunk=job.emit,
        on_ask=services.answer,
        parent_holds_worker=job.parent_holds_worker,
        waits_for_worker=job.waits_for_worker,
        build=job.build,
    )


def _check_in_environment(submission: Submission, name: str) -> Findings:
    """Waits a while for a first build, so that a program can save an environment and then its tools."""
    deadline = Deadline(_BUILD_WAIT_SECONDS)
    state = submission.environment(name)
    while state and state.status == BUILDING and not state.build_id and not deadline.passed:
        time.sleep(0.1)
        state = submission.environment(name)
    try:
        build = working_build(name, state, deadline)
    except Failure as failure:
        if failure.status >= 500:
            raise
        return Findings([mistake("spec.environment", failure.message)])
    findings = _check_code(submission, build)
    if findings.mistakes and state and state.status == BUILDING:
        message = (
            f"{name} is being built anew. Until that is ready, code is checked with its earlier packages."
        )
        findings.mistakes.append(mistake("spec.environment", message))
    return findings


def _check_code(submission: Submission, build: Build | None = None) -> Findings:
    source = _source(submission.name, submission.spec)
    if len(source.code.encode()) > config.max_code_bytes:
        raise Failure("too_large", f"The code is larger than {config.max_code_bytes:,} bytes.")
    if "\0" in source.code:
        line = source.code.partition("\0")[0].count("\n") + 1
        message = "The code holds a NUL character. Save it as UTF-8, and write \\0 in strings."
        return _code_mistake(message, line)
    seconds = _LOADING_WITH_PACKAGES_SECONDS if build else _LOADING_SECONDS
    try:
        answer = _load_in_worker(source, build, seconds)
    except TimeoutError:
        message = f"Loading the code took over {seconds} s. Move the work into the function."
        return _code_mistake(message)
    except Failure as failure:
        if failure.status >= 500:
            raise
        return _code_mistake(f"Loading the code failed. {failure.message}")
    # The worker has run the author's code, so its answer is trusted only in these shapes.
    match answer:
        case ["refused", [*refusals]]:
            return Findings([_as_mistake(refusal) for refusal in refusals] or [_as_mistake(None)])
        case [
            "described",
            {
                "description": str(description),
                "parameters": {"properties": dict(), "additionalProperties": _} as parameters,
                "context_parameters": list(context_parameters),
                "aliases": dict(aliases),
                "options": dict(options),
                "line": int(line),
                "streams": bool(streams),
            },
        ] if all(isinstance(name, str) for name in aliases.values()):
            signature = Signature(
                description, dict(parameters), context_parameters, options, streams, line, aliases=aliases
            )
            reaches_out = submission.spec.get("connections") or submission.spec.get("tools")
            return check_signature(
                signature, submission, "spec.code", default_effect="write" if reaches_out else "read"
            )
    return _code_mistake(client.malformed_message().message)


def _load_in_worker(source: client.Source, build: Build | None, seconds: int) -> list[Any]:
    """Has a worker, used only for this, load the code and describe its function."""
    answer = client.exchange(
        client.WorkerRequest(
            WorkerKey(f"check {source.name}", "editors", build and build.id, seconds),
            source=lambda: source,
            request={},
            deadline=Deadline(seconds),
            on_print=lambda text: None,
            reuse=False,
            build=build,
        )
    )
    check_json_value(answer)
    return answer


def _code_mistake(message: str, line: int | None = None) -> Findings:
    return Findings([mistake("spec.code", message, line)])


def _as_mistake(refusal: Any) -> Detail:
    """Reads one of a worker's reasons for refusing the code."""
    match refusal:
        case [int(line), str(message)]:
            return mistake("spec.code", printable(message, 1000), line)
    return mistake("spec.code", client.malformed_message().message)
