"""Tells a model why its program ended early, what it had changed by then, and what to send next."""

from collections import Counter
from typing import Any

from executor.call.program import ProgramCall
from executor.catalog.compiled import CompiledVersion
from executor.catalog.signatures import call_example
from executor.core.config import config
from executor.core.deadline import SHUTDOWN, Deadline
from executor.core.errors import (
    AccountNeeded,
    Failure,
    StoppedByRule,
    invalid_input,
    mistake,
    printable,
    raised_by_tool,
)
from executor.sandbox.client import malformed_message
from registry.names import TOOL_NAME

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
    if calls and calls[-1]["wrote"] and calls[-1].get("error", {}).get("code") == "outcome_unknown":
        message += f" Its call to {calls[-1]['tool']} may have happened; check before you repeat it."
        return Failure("outcome_unknown", message, started=True)
    return Failure("timeout", message, retry=False, fault="caller", started=True)


def uncaught(tool: str, cause: Failure) -> Failure:
    """The failure of a program that let a tool's error through."""
    if isinstance(cause, AccountNeeded):
        return cause.passed_on(f"The call to {tool} needs an account. {cause.message}")
    message = cause.message
    # A tool's own code cannot add fields to its error, so only Toolcrib's refusal has this one.
    is_unapproved = "approval_url" in cause.extra
    if is_unapproved and cause.code == "approval_required":
        message = f"Someone must approve it at {cause.extra['approval_url']} first."
    elif cause.code == "unknown_tool":
        message = message.replace("List the tools to see their names.", "Find tools with search_tools.")
        if tool == "search_tools":
            message = "A program cannot call it. Call it by itself, and then write the program."
        elif TOOL_NAME.fullmatch(tool) and "-" in message.partition(".")[2]:
            message += ' Call a name with a hyphen as tools["a-name"](...).'
    was_refused = is_unapproved or isinstance(cause, StoppedByRule)
    return Failure(
        # The agent loop takes `skipped` to mean that nothing ran, and would run the program again.
        "tool_error" if cause.code == "skipped" else cause.code,
        f"The call to {tool} {'has not run' if was_refused else 'failed'}. {message}",
        details=cause.details,
        retry=cause.retry,
        fault=cause.fault,
        retry_after=cause.retry_after,
        started=not was_refused,  # Clients repeat a request after some other statuses, such as 429.
        extra=dict(cause.extra),
    )


def reported_by_worker(message: list[Any]) -> Failure:
    match message:
        case ["refused", [_, *_] as refusals] if all(map(_is_mistake, refusals)):
            details = [mistake("code", printable(text, 1000), line) for line, text in refusals[:20]]
            failure = invalid_input(details)
            failure.extra["line"] = details[0].get("line")
            return failure
        case ["crashed", str(summary)]:
            # A program chooses no code, so that its own error never passes for a refusal by Toolcrib.
            failure = raised_by_tool("tool_error", f"It raised {summary}", False, None)
        case ["not_json", str(reason)]:
            text = f"The last expression cannot be sent as JSON: {printable(reason, 500)}."
            failure = Failure("invalid_output", text, started=True)
        case _:
            return malformed_message()
    failure.fault = "caller"
    return failure


def _is_mistake(refusal: Any) -> bool:
    return isinstance(refusal, list) and list(map(type, refusal)) == [int, str]


def ended_early(cause: Failure, line: int | None, calls: list[ProgramCall], *, is_exact: bool) -> Failure:
    """Adds the line, and what the program had changed. After a write, the same program is never to be retried."""
    if line is None:
        if cause.code == "invalid_input":
            cause.message += " Nothing ran."
        return cause
    # The sandbox words its own failures for a tool.
    reason = cause.message.rstrip()
    if reason.startswith("The tool") and not reason.startswith("The tools"):
        reason = "The program" + reason.removeprefix("The tool")
    if not reason.endswith((".", ".)", "?", "!", "…")):
        reason += "."
    if any(call["wrote"] for call in calls):
        cause.retry, cause.retry_after = False, None
        advice = (
            f"These calls had already run, and are not undone: {_writes_among(calls)}. "
            "Do not send this program again. Send one with only the remaining steps"
        )
        waits_for_person = isinstance(cause, AccountNeeded) or cause.code == "approval_required"
        advice += ", once that is done." if waits_for_person else "."
    else:
        advice = "No call has changed anything."
        if cause.code == "approval_required":
            advice += " Once it is approved, send the same program again."
    cause.message = f"The program stopped {'at' if is_exact else 'near'} line {line}. {reason} {advice}"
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
