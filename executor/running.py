"""Runs a tool within its deadline, and checks what comes back."""

import time
from typing import Any

from executor.authoring import Context
from executor.calls import Reply
from executor.compiled import Compiled
from executor.config import config
from executor.errors import Failure, summarize, too_big_a_result
from executor.kinds import KINDS
from executor.kinds.base import Job
from executor.schemas.values import screen
from executor.schemas.wording import explain
from registry import jsontext


def run(reply: Reply, version: Compiled) -> None:
    call, definition = reply.call, version.definition
    assert reply.arguments is not None
    identity, timeout = call.identity, definition["timeout_seconds"]
    job = Job(
        name=call.tool,
        version=version,
        arguments=reply.arguments,
        context=Context(
            identity.name, tuple(sorted(identity.roles)), call.user_id, call.session_id, reply.request_id
        ),
        caller_scope=identity.scope,
        deadline=time.monotonic() + timeout,
        printed=reply.output.append,
    )
    reply.ran = True
    try:
        result = KINDS[definition["kind"]].run(job)
    except TimeoutError:
        raise _interrupted(
            version, f"The tool did not finish within {timeout:g} s and was stopped."
        ) from None
    except Failure as failure:
        if failure.interrupted and version.writes:
            raise _interrupted(version, failure.message) from None
        raise
    _accept(reply, version, result)


def _interrupted(version: Compiled, message: str) -> Failure:
    if not version.writes:
        return Failure("timeout", message, started=True)
    advice = "The action may have happened; check before you repeat it."
    return Failure("outcome_unknown", f"{message} {advice}", started=True)


def _accept(reply: Reply, version: Compiled, result: Any) -> None:
    try:
        text = jsontext.dumps(result)
        size = len(text.encode())
    except (ValueError, RecursionError):
        message = (
            "The result cannot be sent as JSON: it holds half of a surrogate pair, or is nested too deeply."
        )
        raise Failure("invalid_output", message, started=True) from None
    if size > config.max_result_bytes:
        raise too_big_a_result(config.max_result_bytes)
    if returns := version.returns:
        try:
            details = explain(returns.problems(result, screen(result)), returns.outline, version.has_secrets)
        except Failure as unfit:
            details = unfit.details or [{"path": "", "message": unfit.message}]
        if details:
            message = f"The tool's result does not match its `returns` schema. {summarize(details)}"
            raise Failure("invalid_output", message, details=details, started=True)
    reply.result, reply.result_text = result, text
