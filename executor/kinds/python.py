"""Code stored in the database, run in the sandbox."""

import dataclasses
import functools
from typing import Any

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure, invalid_input, mistake, printable, raised_by_tool
from executor.kinds.base import Findings, Kind, Submission
from executor.kinds.context_services import ContextServices
from executor.kinds.editor import FormField, Starter
from executor.kinds.job import Job
from executor.kinds.signature_checks import Signature, check_signature
from executor.sandbox import client
from executor.sandbox.pool import WorkerKey
from executor.schemas.values import check_json_value

_NAMES = {"type": "array", "items": {"type": "string"}, "maxItems": 100}
_LOADING_SECONDS = 5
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
        },
        "required": ["code"],
        "additionalProperties": False,
    }
    form_fields = (
        FormField("spec.code", "Code", "code", language="python"),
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
        findings = _check_code(submission)
        findings.plan = dataclasses.replace(
            findings.plan,
            connections={name: ["http", "sql"] for name in submission.spec.get("connections", ())},
            tools=submission.spec.get("tools", []),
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
    # Code can keep state in its worker between calls, so a worker serves one version, caller and user.
    owner = (version.digest, version.number, job.context.user_id)
    return client.WorkerRequest(
        WorkerKey(job.name, job.caller_scope, owner, version.definition.timeout_seconds),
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
    )


def _check_code(submission: Submission) -> Findings:
    source = _source(submission.name, submission.spec)
    if len(source.code.encode()) > config.max_code_bytes:
        raise Failure("too_large", f"The code is larger than {config.max_code_bytes:,} bytes.")
    if "\0" in source.code:
        line = source.code.partition("\0")[0].count("\n") + 1
        message = "The code holds a NUL character. Save it as UTF-8, and write \\0 in strings."
        return _code_mistake(message, line)
    try:
        answer = _load_in_worker(source)
    except TimeoutError:
        message = f"Loading the code took over {_LOADING_SECONDS} s. Move the work into the function."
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


def _load_in_worker(source: client.Source) -> list[Any]:
    """Has a worker, used only for this, load the code and describe its function."""
    answer = client.exchange(
        client.WorkerRequest(
            WorkerKey(f"check {source.name}", "editors", None, _LOADING_SECONDS),
            source=lambda: source,
            request={},
            deadline=Deadline(_LOADING_SECONDS),
            on_print=lambda text: None,
            reuse=False,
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
