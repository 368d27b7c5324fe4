"""Runs a tool within its deadline, and again if that is safe."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from executor.call.effects import Effects
from executor.call.state import Attempt, RunLog
from executor.catalog.compiled import CompiledVersion
from executor.core.deadline import SHUTDOWN, Deadline
from executor.core.errors import (
    NOTHING_CHANGED,
    AccountNeeded,
    Delivery,
    Failure,
    RolledBackAtDeadline,
    StoppedByRule,
    printable,
)
from executor.kinds import KINDS
from executor.kinds.base import Kind
from executor.pipeline.job import PipelineJob

_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 10
_MAY_HAVE_HAPPENED = "The action may have happened; check before you repeat it."
# After an accepted change, these would make a caller believe that nothing happened.
_MISLEADING_AFTER_A_CHANGE = ("upstream_error", "not_found", "resource_limit", "too_large", "too_many_rows")


def run_with_retries(
    job: PipelineJob, effects: Effects, run_log: RunLog, after_attempt: Callable[[], None]
) -> Any:
    """Returns the tool's result, which for a streaming tool is the list of its chunks."""
    version = job.version
    kind = KINDS[version.definition.kind]
    while True:
        began = time.monotonic()
        effects.note_attempt_started(writes=job.writes_for_real, confined=kind.confined)
        try:
            result = _run_once(kind, job, effects)
        except Failure as failure:
            effects.note_attempt_failed(failure)
            run_log.attempts.append(attempt_summary(began, failure))
            attempts = len(run_log.attempts)
            # Chunks that the caller has already received cannot be taken back.
            may_retry = (
                attempts <= version.definition.retries and effects.may_retry(failure) and not job.chunks
            )
            if not (may_retry and _back_off(attempts, failure, job.deadline)):
                raise
        else:
            run_log.attempts.append(attempt_summary(began, None))
            return job.chunks if version.plan.streams else result
        finally:
            after_attempt()


def _run_once(kind: Kind, job: PipelineJob, effects: Effects) -> Any:
    """Runs the tool. A failure is changed to tell the caller truly whether repeating the call is safe."""
    try:
        return kind.run(job)
    except RolledBackAtDeadline:
        # The failure is the same as for a tool that has done nothing.
        stopped = deadline_failure(job.deadline, job.version, Effects())
        stopped.message = f"{stopped.message} {NOTHING_CHANGED}"
        stopped.delivery = Delivery.ROLLED_BACK
        raise stopped from None
    except TimeoutError:
        raise deadline_failure(job.deadline, job.version, effects) from None
    except Failure as failure:
        if isinstance(failure, StoppedByRule):
            if effects.may_have_acted:
                raise _stopped_halfway(failure) from None
        elif not effects.may_have_written:
            if failure.delivery is Delivery.SERVER_ERROR:
                failure.retry = True
        elif failure.delivery is Delivery.INTERRUPTED:
            raise outcome_unknown(failure.message, failure.traceback) from None
        elif _hides_a_change(failure, kind, effects):
            failure.retry = False
            failure.message = _with_warning(failure.message)
        raise
    finally:
        job.release_session()


def _stopped_halfway(stopped: StoppedByRule) -> Failure:
    """A client sends a call again after `approval_required`, which here would repeat the earlier changes."""
    code, message = stopped.code, stopped.message
    if code == "approval_required":
        code = "tool_error"
        message = (
            f"A rule stopped this call partway. One of its steps must be approved at {stopped.extra['approval_url']}. "
            "Then call that step's tool directly with the same arguments."
        )
    message += " Earlier steps may have made changes, which are not undone. Do not repeat them."
    return Failure(code, message, retry=False, fault="caller", started=True, extra=stopped.extra)


def _hides_a_change(failure: Failure, kind: Kind, effects: Effects) -> bool:
    """Whether the failure of a write reads as if nothing had happened, though something may have."""
    if failure.delivery is Delivery.SERVER_ERROR:
        return True
    if isinstance(failure, AccountNeeded) and not kind.confined:  # A function may have done anything by then.
        return True
    return effects.change_accepted and (failure.retry or failure.code in _MISLEADING_AFTER_A_CHANGE)


def deadline_failure(deadline: Deadline, version: CompiledVersion, effects: Effects) -> Failure:
    """The failure of a call whose deadline has passed or was cancelled."""
    if reason := deadline.cancelled:
        if effects.started and not KINDS[version.definition.kind].confined:
            message = f"{reason}, so the tool was given up, though its function may still be running."
        else:
            message = f"{reason}, so the tool was stopped."
        if reason != SHUTDOWN:
            warning = f" {_MAY_HAVE_HAPPENED}" if effects.may_have_written else ""
            return Failure("cancelled", message + warning, started=True)
        if effects.may_have_written:
            return outcome_unknown(message)
        return Failure("unavailable", message, started=True, retry_after=1)

    if deadline.parent and deadline.parent.passed:
        message = "The tool did not finish in the time that its caller had left."
    else:
        message = f"The tool did not finish within {version.definition.timeout_seconds:g} s."
    return outcome_unknown(message) if effects.may_have_written else Failure("timeout", message, started=True)


def _with_warning(message: str) -> str:
    """Adds the warning once, though the message may quote that of a nested call."""
    return message if _MAY_HAVE_HAPPENED in message else f"{message} {_MAY_HAVE_HAPPENED}"


def outcome_unknown(message: str, traceback: str | None = None) -> Failure:
    return Failure("outcome_unknown", f"{message} {_MAY_HAVE_HAPPENED}", started=True, traceback=traceback)


def _back_off(attempts: int, failure: Failure, deadline: Deadline) -> bool:
    """Waits before another attempt. Returns False if the deadline leaves no time for one."""
    longest = min(_FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1), _MAX_BACKOFF_SECONDS)
    seconds = (failure.retry_after or 0) + secrets.SystemRandom().uniform(longest / 2, longest)
    try:
        if seconds >= deadline.remaining():
            return False
        deadline.sleep(seconds)
    except TimeoutError:
        return False
    return True


def attempt_summary(began: float, failure: Failure | None) -> Attempt:
    duration_ms = round((time.monotonic() - began) * 1000, 2)
    if failure is None:
        return {"outcome": "ok", "duration_ms": duration_ms}
    return {"outcome": failure.code, "message": printable(failure.message, 500), "duration_ms": duration_ms}
