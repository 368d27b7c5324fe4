"""Code stored in the database, run in the sandbox."""

import time
from typing import Any

from executor.config import config
from executor.errors import Detail, Failure, invalid_input, mistake, printable, raised_by_tool
from executor.kinds.base import Findings, Job
from executor.sandbox import session
from executor.sandbox.pool import Berth
from executor.schemas.check import schema_mistakes
from executor.schemas.outline import Outline
from executor.schemas.values import screen

SPEC = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "Python source that defines the tool's function."}
    },
    "required": ["code"],
    "additionalProperties": False,
}
_LOADING_SECONDS = 5


def _source(name: str, definition: dict[str, Any]) -> dict[str, str]:
    code = definition["spec"]["code"].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return {"name": name, "code": code}


def _code_mistake(message: str, line: int | None = None) -> Findings:
    return Findings([mistake("spec.code", message, line)])


def check(name: str, definition: dict[str, Any]) -> Findings:
    source = _source(name, definition)
    if len(source["code"].encode()) > config.max_code_bytes:
        raise Failure("too_large", f"The code is larger than {config.max_code_bytes:,} bytes.")
    if "\0" in source["code"]:
        line = source["code"].partition("\0")[0].count("\n") + 1
        return _code_mistake(
            "The code holds a NUL character. Save it as UTF-8, and write \\0 in strings.", line
        )
    berth, deadline = Berth(f"check {name}", None, _LOADING_SECONDS), time.monotonic() + _LOADING_SECONDS
    try:
        message = session.exchange(berth, lambda: source, {}, deadline, lambda text: None, reuse=False)
        screen(message)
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
            } as described,
        ]:
            return _findings(described, definition)
    return _code_mistake(session.garbled().message)


def _refusal(refusal: Any) -> Detail:
    match refusal:
        case [int(line), str(message)]:
            return mistake("spec.code", printable(message, 1000), line)
    return mistake("spec.code", session.garbled().message)


def _findings(described: dict[str, Any], definition: dict[str, Any]) -> Findings:
    signature, options, line = described["parameters"], described["options"], described["line"]
    mistakes = [
        mistake(
            "spec.code",
            f"The annotations give a schema that cannot be used. {m['path']}: {m['message']}",
            line,
        )
        for m in schema_mistakes(signature, "parameters")
    ]
    if options.get("effect") not in (None, "read", "write"):
        mistakes.append(mistake("spec.code", 'The effect in @tool must be "read" or "write".', line))
    if "parameters" in definition and not mistakes:
        mistakes += _disagreements(definition["parameters"], signature)
    if described["context_parameters"] and (definition.get("cache") or {}).get("scope") == "shared":
        mistakes.append(
            mistake("cache.scope", "Code that takes a Context can tell callers apart. Use caller.")
        )
    derived = {
        "description": str(options.get("description") or described["description"]),
        "parameters": signature,
        "effect": options.get("effect") or "read",
    }
    plan = {"context_parameters": described["context_parameters"]}
    if "parameters" in definition and signature["additionalProperties"] is False:
        plan["accepts"] = list(signature["properties"])
    return Findings(mistakes, derived, plan)


def _disagreements(schema: dict[str, Any], signature: dict[str, Any]) -> list[Detail]:
    """Where a schema given by hand would let through a call that the function cannot take."""
    given, taken = Outline.of(schema), Outline.of(signature)
    mistakes = []
    for name in dict.fromkeys(given.all("properties")):
        path = f"parameters.properties.{printable(name, 100)}"
        offered, wanted = (set(side.child(name).all("type")) - {"null"} for side in (given, taken))
        if name not in signature["properties"] and signature["additionalProperties"] is False:
            mistakes.append(
                mistake(path, "The function has no such parameter. Add it there, or remove it here.")
            )
        elif offered and wanted and not _widened(offered) & _widened(wanted):
            types = [" or ".join(sorted(side)) for side in (offered, wanted)]
            mistakes.append(
                mistake(path, f"This says {types[0]}, but the function's annotation says {types[1]}.")
            )
    mistakes += [
        mistake(
            "parameters.required", f"The function needs {name}. List it here, or give it a default there."
        )
        for name in signature.get("required", ())
        if name not in given.all("required")
    ]
    return mistakes


def _widened(types: set[str]) -> set[str]:
    return types | {"integer"} if "number" in types else types


def run(job: Job) -> Any:
    version, takers = job.version, job.version.plan["context_parameters"]
    holder = (version.digest, version.number, job.caller_scope, job.context.user_id)
    request = {"arguments": job.arguments, "context_parameters": takers, "nesting": config.max_nesting}
    if takers:
        request["context"] = vars(job.context)
    berth = Berth(job.name, holder, version.definition["timeout_seconds"])
    match session.exchange(
        berth, lambda: _source(job.name, version.definition), request, job.deadline, job.printed
    ):
        case ["result", result]:
            return result
        case ["raised", str(code), str(message), bool() | None as retry, str(traceback)]:
            raise raised_by_tool(code, message, retry, traceback)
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
    raise session.garbled()
