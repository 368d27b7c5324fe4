"""Tells a model why its program ended early, what it had changed by then, and what to send next."""

from collections import Counter
from typing import Any

from executor.call.program import ProgramCall
from executor.catalog.compiled import CompiledVersion
from executor.catalog.signatures import call_example
from executor.core.config import config
from executor.core.deadline import SHUTDOWN, Deadline
from executor.core.errors import Failure, invalid_input, mistake, printable, raised_by_tool
from executor.sandbox.client import malformed_message
from registry.names import TOOL_NAME

# A person must act on these, so they keep their status. Clients repeat a request after some of the others.
_NEED_A_PERSON = ("approval_required", "approval_denied", "authorization_required")
_MAY_PASS = ("approval_required", "authorization_required")
_MAX_WRITES_NAMED = 10


def refuse_unreadable(code: str) -> None:
    if not code.strip():
        raise invalid_input([mistake("code", "Is empty. Send a program, such as tools.NAME(argument=1).")])
    if len(code.encode()) > config.max_code_bytes:
        raise Failure("too_large", f"The code is larger than {config.max_code_bytes:,} bytes.")
    if "\0" in code:
        line = code.partition("\0")[0].count("\n") + 1
        raise invalid_input([mistake("code", "Holds a NUL character. Write \\0 in strings.", line)])


def positional_arguments(tool: str, version: CompiledVersion) -> Failure:
    example = call_example(tool, version.definition.public_parameters)
    message = f"A tool takes only keyword arguments. Write {example}, or put ** before a dict of them."
    return invalid_input([{"path": "", "message": message}])


def too_many_calls() -> Failure:
    message = f"A program may make at most {config.max_program_calls:,} calls. Split the work."
    return Failure("resource_limit", message, fault="caller", started=True)


def too_much_output() -> Failure:
    message = f"A program may print at most {config.max_program_output_bytes:,} bytes. Print less."
    return Failure("resource_limit", message, fault="caller", started=True)


def out_of_time(deadline: Deadline, calls: list[ProgramCall]) -> Failure:
    if reason := deadline.cancelled:
        return Failure("unavailable" if reason == SHUTDOWN else "cancelled", f"{reason}.", started=True)
    message = f"The program did not finish within {config.program_seconds} s. Do less in one program."
    if calls and calls[-1].get("error", {}).get("code") == "outcome_unknown":
        message += f" Its call to {calls[-1]['tool']} may have happened; check before you repeat it."
        return Failure("outcome_unknown", message, started=True)
    return Failure("timeout", message, retry=False, fault="caller", started=True)


def uncaught(tool: str, cause: Failure) -> Failure:
    """The failure of a program that let a tool's error through."""
    message = cause.message
    if cause.code == "approval_required":
        message = f"Someone must approve it at {cause.extra['approval_url']} first."
    elif cause.code == "unknown_tool" and TOOL_NAME.fullmatch(tool) and "-" in message.partition(".")[2]:
        message += ' Call a name with a hyphen as tools["a-name"](...).'
    verb = "has not run" if cause.code in _NEED_A_PERSON else "failed"
    return Failure(
        cause.code,
        f"The call to {tool} {verb}. {message}",
        details=cause.details,
        retry=cause.retry,
        fault=cause.fault,
        retry_after=cause.retry_after,
        started=cause.code not in _NEED_A_PERSON,
        extra=dict(cause.extra),
    )


def reported_by_worker(message: list[Any]) -> Failure:
    match message:
        case ["refused", [_, *_] as refusals] if all(map(_is_mistake, refusals)):
            details = [mistake("code", printable(text, 1000), line) for line, text in refusals[:20]]
            failure = invalid_input(details)
            failure.extra["line"] = details[0].get("line")
            return failure
        case ["raised", _, str(code), str(text)]:
            failure = raised_by_tool(code, text, False, None)
        case ["crashed", _, str(summary)]:
            failure = raised_by_tool("tool_error", summary, False, None)
        case ["not_json", str(reason)]:
            text = f"The last expression cannot be sent as JSON: {printable(reason, 500)}."
            failure = Failure("invalid_output", text, started=True)
        case _:
            return malformed_message()
    failure.fault = "caller"
    return failure


def _is_mistake(refusal: Any) -> bool:
    return isinstance(refusal, list) and list(map(type, refusal)) == [int, str]


def ended_early(cause: Failure, line: int | None, calls: list[ProgramCall]) -> Failure:
    """Adds the line, and what the program had changed. After a write, the same program is never to be retried."""
    if line is None:
        if cause.code == "invalid_input":
            cause.message += " Nothing ran."
        return cause
    # The sandbox words its own failures for a tool.
    reason = cause.message.rstrip()
    if reason.startswith("The tool") and not reason.startswith("The tools"):
        reason = "The program" + reason.removeprefix("The tool")
    if not reason.endswith((".", "?", "!", "…")):
        reason += "."
    if any(call["wrote"] for call in calls):
        cause.retry, cause.retry_after = False, None
        advice = (
            f"These calls had already run, and are not undone: {_writes_among(calls)}. "
            "Do not send this program again. Send one with only the remaining steps"
        )
        advice += ", once that is done." if cause.code in _MAY_PASS else "."
    else:
        advice = "No call has changed anything."
        if cause.code == "approval_required":
            advice += " Once it is approved, send the same program again."
    cause.message = f"The program stopped at line {line}. {reason} {advice}"
    cause.extra["line"] = line
    return cause


def _writes_among(calls: list[ProgramCall]) -> str:
    counts = Counter((call["tool"], call["line"], call["ok"]) for call in calls if call["wrote"])
    named = [
        f"{tool} at line {line}"
        + (f", {count} times" if count > 1 else "")
        + ("" if ok else " (it failed, but may have made a change)")
        for (tool, line, ok), count in counts.items()
    ]
    if len(named) > _MAX_WRITES_NAMED:
        named[_MAX_WRITES_NAMED:] = ["and the others that `calls` lists"]
    return "; ".join(named)
