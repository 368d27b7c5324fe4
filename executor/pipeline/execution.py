"""Runs a tool within its deadline, again if that is safe, and checks what comes back."""

from __future__ import annotations  # Or those of the inner functions are evaluated for each call.

import copy
import functools
import random
import time
from collections.abc import Callable
from typing import Any

from executor.call.state import CallState
from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import Catalog
from executor.core.config import config
from executor.core.deadline import SHUTDOWN
from executor.core.errors import Delivery, Failure, summarize, too_big_a_result
from executor.kinds import KINDS
from executor.kinds.job import Job
from executor.pipeline.sessions import Session
from executor.schemas.messages import explain
from executor.schemas.values import check_json_value
from executor.sdk.authoring import Context
from registry import jsontext

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 10
_MAY_HAVE_HAPPENED = "The action may have happened; check before you repeat it."


def run(
    catalog: Catalog,
    reply: CallState,
    version: CompiledVersion,
    call_tool: Callable[[str, Any, Failure | None], Any],
) -> None:
    call, identity = reply.call, reply.call.identity
    assert reply.arguments is not None
    chunks = _Chunks(call.on_chunk)
    # Without a session id, each call has a session of its own that is not kept.
    session = (
        Session(identity, call.user_id, call.session_id) if call.session_id and not call.test_run else None
    )
    unkept: dict[str, Any] = {}

    def take_session() -> dict[str, Any]:
        for each in reply.lineage():
            each.used_session = True
        return session.take(reply.deadline) if session else unkept

    def put_session(value: dict[str, Any]) -> None:
        if session:
            session.put(value, config.max_session_bytes)
        else:
            unkept.clear()
            unkept.update(value)

    def outside(target: str, describe: Callable[[], dict[str, Any]], perform: Callable[[], Any]) -> Any:
        if call.test_run and call.test_run.replies is not None:
            return call.test_run.reply_to(target, describe())
        if not (version.writes or reply.approval_id):
            return perform()
        exchange = {"to": target, "request": describe()}  # Kept, so that the record can become a test.
        reply.exchanges.append(exchange)
        try:
            exchange["result"] = perform()
        except Failure as failure:
            exchange |= {"error": failure.code, "message": failure.message}
            raise
        return exchange["result"]

    def ask_connection(
        target: str, describe: Callable[[], dict[str, Any]], perform: Callable[[], Any]
    ) -> Any:
        earlier, reply.reached_out, reply.may_have_acted = reply.may_have_acted, True, True
        try:
            return outside(target, describe, perform)
        except Failure as failure:
            reply.may_have_acted = earlier or failure.delivery is not Delivery.NEVER_SENT
            raise

    def call_other(tool: str, arguments: Any, refusal: Failure | None) -> Any:
        perform = functools.partial(call_tool, tool, arguments, refusal)
        return (
            perform()
            if refusal
            else outside(tool, lambda: {"arguments": copy.deepcopy(arguments) or {}}, perform)
        )

    job = Job(
        name=call.tool,
        version=version,
        arguments=reply.arguments,
        context=Context(
            identity.name, tuple(sorted(identity.roles)), call.user_id, call.session_id, reply.request_id
        ),
        caller_scope=identity.scope,
        is_nested=call.parent is not None,
        waits_for_worker=call.waits_for_worker,
        deadline=reply.deadline,
        add_output=reply.output.append,
        emit=chunks.add,
        note_change_accepted=reply.note_action,
        connection=catalog.connection,
        call_tool=call_other,
        send=ask_connection,
        take_session=take_session,
        put_session=put_session,
    )
    reply.ran = True
    if call.on_start:
        call.on_start(reply)
    while True:
        began, all_in_vain = time.monotonic(), reply.in_vain or not reply.attempts
        reply.in_vain = False
        try:
            try:
                result = _attempt(job, reply)
            finally:
                if session:
                    session.release()
        except Failure as failure:
            reply.in_vain = all_in_vain and _did_nothing(reply, version, failure)
            reply.note_attempt(began, failure)
            if not (_may_repeat(reply, version, failure) and not chunks.sent and _pause(reply, failure)):
                raise
        else:
            reply.note_attempt(began, None)
            return _accept(reply, version, chunks.sent if version.plan.streams else result)


def _did_nothing(reply: CallState, version: CompiledVersion, failure: Failure) -> bool:
    if failure.delivery is Delivery.NEVER_SENT or failure.status in (422, 503):
        return not reply.has_acted
    is_confined = KINDS[version.definition.kind].confined
    return (
        is_confined
        and failure.retry
        and reply.reached_out
        and not (reply.may_have_acted or reply.used_session)
    )


class _Chunks:
    def __init__(self, listener: Callable[[Any], None] | None) -> None:
        self.listener = listener
        self.sent: list[Any] = []
        self.size = 0

    def add(self, chunk: Any) -> None:
        self.size += len(_json_text(chunk).encode()) + 1
        if self.size > config.max_result_bytes:
            raise too_big_a_result(config.max_result_bytes)
        self.sent.append(chunk)
        if self.listener:
            self.listener(chunk)


def _attempt(job: Job, reply: CallState) -> Any:
    try:
        return KINDS[job.version.definition.kind].run(job)
    except TimeoutError:
        raise out_of_time(reply, job.version) from None
    except Failure as failure:
        if job.version.writes or reply.has_acted:
            if failure.delivery is Delivery.INTERRUPTED:
                raise _unknown(failure.message, failure.traceback) from None
            caused_upstream = failure.code in ("upstream_error", "not_found", "resource_limit")
            doubtful = failure.delivery is Delivery.SERVER_ERROR or (
                reply.has_acted and (failure.retry or caused_upstream)
            )
            if doubtful and _MAY_HAVE_HAPPENED not in failure.message:
                failure.retry, failure.message = False, f"{failure.message} {_MAY_HAVE_HAPPENED}"
        elif failure.delivery is Delivery.SERVER_ERROR:
            failure.retry = True
        raise


def out_of_time(reply: CallState, version: CompiledVersion) -> Failure:
    writes = reply.ran and (version.writes or reply.has_acted)
    if reason := reply.deadline.cancelled:
        may_go_on = reply.ran and not KINDS[version.definition.kind].confined
        fate = "given up, though its function may still be running" if may_go_on else "stopped"
        message = f"{reason}, so the tool was {fate}."
        if reason == SHUTDOWN:
            return (
                _unknown(message) if writes else Failure("unavailable", message, started=True, retry_after=1)
            )
        return Failure("cancelled", f"{message} {_MAY_HAVE_HAPPENED}" if writes else message, started=True)
    parent = reply.deadline.parent
    own = f"within {version.definition.timeout_seconds:g} s"
    message = f"The tool did not finish {'in the time that its caller had left' if parent and parent.passed else own}."
    return _unknown(message) if writes else Failure("timeout", message, started=True)


def _unknown(message: str, traceback: str | None = None) -> Failure:
    return Failure("outcome_unknown", f"{message} {_MAY_HAVE_HAPPENED}", started=True, traceback=traceback)


def _may_repeat(reply: CallState, version: CompiledVersion, failure: Failure) -> bool:
    if not failure.retry or len(reply.attempts) > version.definition.retries or reply.has_acted:
        return False
    return failure.delivery is Delivery.NEVER_SENT or not version.writes


def _pause(reply: CallState, failure: Failure) -> bool:
    """Waits before another attempt, if the deadline leaves time for one."""
    longest = min(_FIRST_PAUSE_SECONDS * 2 ** (len(reply.attempts) - 1), _LONGEST_PAUSE_SECONDS)
    seconds = (failure.retry_after or 0) + random.uniform(longest / 2, longest)
    try:
        if seconds >= reply.deadline.remaining():
            return False
        reply.deadline.sleep(seconds)
    except TimeoutError:
        return False
    return True


def _json_text(result: Any) -> str:
    try:
        text = jsontext.dumps(result)
        if not text.isascii():
            text.encode()
    except (ValueError, RecursionError):
        message = (
            "The result cannot be sent as JSON: it holds half of a surrogate pair, or is nested too deeply."
        )
        raise Failure("invalid_output", message, started=True) from None
    return text


def _accept(reply: CallState, version: CompiledVersion, result: Any) -> None:
    text = _json_text(result)
    if len(text.encode()) > config.max_result_bytes:
        raise too_big_a_result(config.max_result_bytes)
    if returns := version.returns:
        try:
            details = explain(
                returns.problems(result, check_json_value(result)), returns.outline, version.has_secrets
            )
        except Failure as unfit:
            details = unfit.details or [{"path": "", "message": unfit.message}]
        if details:
            message = f"The tool's result does not match its `returns` schema. {summarize(details)}"
            raise Failure("invalid_output", message, details=details, started=True)
    reply.result, reply.result_text = result, text
