"""Code stored in the database, run in the sandbox."""

import functools
from typing import Any

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure, invalid_input, mistake, printable, raised_by_tool
from executor.kinds.base import Findings, Job
from executor.kinds.services import Relay
from executor.kinds.signature_checks import findings_for
from executor.sandbox import client
from executor.sandbox.pool import WorkerKey
from executor.schemas.values import check_json_value

_GRANTS = {"type": "array", "items": {"type": "string"}, "maxItems": 100}
SPEC = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "Python source that defines the tool's function."},
        "connections": _GRANTS | {"description": "Those that context.http and context.sql may use."},
        "tools": _GRANTS | {"description": "Those that context.call may call."},
    },
    "required": ["code"],
    "additionalProperties": False,
}
_LOADING_SECONDS = 5


def _source(name: str, spec: dict[str, Any]) -> client.Source:
    code = spec["code"].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return client.Source(name, code)


def _code_mistake(message: str, line: int | None = None) -> Findings:
    return Findings([mistake("spec.code", message, line)])


def check(name: str, definition: dict[str, Any]) -> Findings:
    spec, findings = definition["spec"], _check_code(name, definition)
    findings.plan["connections"] = {connection: ["http", "sql"] for connection in spec.get("connections", ())}
    findings.plan["tools"] = spec.get("tools", [])
    return findings


def _check_code(name: str, definition: dict[str, Any]) -> Findings:
    source = _source(name, definition["spec"])
    if len(source.code.encode()) > config.max_code_bytes:
        raise Failure("too_large", f"The code is larger than {config.max_code_bytes:,} bytes.")
    if "\0" in source.code:
        line = source.code.partition("\0")[0].count("\n") + 1
        return _code_mistake(
            "The code holds a NUL character. Save it as UTF-8, and write \\0 in strings.", line
        )
    worker_key, deadline = WorkerKey(f"check {name}", None, _LOADING_SECONDS), Deadline(_LOADING_SECONDS)
    try:
        message = client.exchange(
            client.WorkerRequest(worker_key, lambda: source, {}, deadline, lambda _: None, reuse=False)
        )
        check_json_value(message)
    except TimeoutError:
        return _code_mistake(
            f"Loading the code took over {_LOADING_SECONDS} s. Move the work into the function."
        )
    except Failure as failure:
        if failure.status >= 500:
            raise
        return _code_mistake(f"Loading the code failed. {failure.message}")
    match message:
        case ["refused", [*refusals]]:
            return Findings([_refusal(refusal) for refusal in refusals] or [_refusal(None)])
        case [
            "described",
            {
                "description": str(),
                "parameters": {"properties": dict(), "additionalProperties": _},
                "context_parameters": list(),
                "options": dict(),
                "line": int(),
                "streams": bool(),
            } as described,
        ]:
            granted = definition["spec"].get("connections") or definition["spec"].get("tools")
            return findings_for(described, definition, "spec.code", effect="write" if granted else "read")
    return _code_mistake(client.malformed_message().message)


def _refusal(refusal: Any) -> Detail:
    match refusal:
        case [int(line), str(message)]:
            return mistake("spec.code", printable(message, 1000), line)
    return mistake("spec.code", client.malformed_message().message)


def run(job: Job) -> Any:
    version, takers = job.version, job.version.plan.context_parameters
    holder = (version.digest, version.number, job.caller_scope, job.context.user_id)
    request = {"arguments": job.arguments, "context_parameters": takers, "streams": version.plan.streams}
    request |= {"nesting": config.max_nesting, "context": vars(job.context) if takers else None}
    worker_key, relay = WorkerKey(job.name, holder, version.definition.timeout_seconds), Relay(job)
    source = functools.partial(_source, job.name, version.definition.spec)
    match client.exchange(
        client.WorkerRequest(
            worker_key,
            source,
            request,
            job.deadline,
            job.printed,
            job.emit,
            relay,
            job.nested,
            job.waits_for_worker,
        )
    ):
        case ["result", result]:
            return result
        case ["raised", str(code), str(message), bool() | None as retry, str(traceback)]:
            raise relay.enrich(raised_by_tool(code, message, retry, traceback))
        case ["crashed", str(summary), str(traceback)]:
            raise raised_by_tool("tool_error", f"The tool failed with {summary}", False, traceback)
        case ["bad_argument", str(path), str(message)]:
            raise invalid_input([{"path": printable(path, 200), "message": printable(message, 500)}])
        case ["not_json", str(reason)]:
            message = f"The result cannot be sent as JSON: {printable(reason, 500)}."
            raise Failure("invalid_output", message, started=True)
        case ["refused", [first, *_]]:
            message = f"The tool's code is no longer accepted. {_refusal(first)['message']}"
            raise Failure("tool_error", message, started=True)
    raise client.malformed_message()
