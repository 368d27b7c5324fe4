"""Decides when a request is sent again. Every request is harmless to repeat, or has an idempotency key."""

import secrets
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import httpx2

from toolcrib.client.errors import NoReply
from toolcrib.client.steps import Lost, Pause, Request, Steps

_FIRST_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 4
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)  # A proxy in front of Toolcrib may answer with these.
_NEED_A_PERSON = ("approval_required", "authorization_required")
# The server gives these only after it has seen that the idempotency key is unused.
_AFTER_THE_KEY_CHECK = (*_NEED_A_PERSON, "approval_denied", "denied_by_rule", "quota_exceeded")


@dataclass(frozen=True)
class RetryPolicy:
    retries: int
    max_retry_wait: float
    timeout: float

    def __post_init__(self) -> None:
        if not (self.retries >= 0 and self.max_retry_wait >= 0 and self.timeout > 0):
            raise ValueError("timeout must be positive, and retries and max_retry_wait cannot be negative.")

    def pause_before(self, retry: int, retry_after: float | None) -> Pause | None:
        """Return None if there is to be no such retry. The first is number 0."""
        if retry >= self.retries or (retry_after or 0) > self.max_retry_wait:
            return None
        backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(retry, 10), _MAX_BACKOFF_SECONDS, self.max_retry_wait)
        # The jitter keeps clients that failed together from coming back together.
        return Pause(max(retry_after or 0, backoff * secrets.SystemRandom().uniform(0.5, 1)))


class Answer(NamedTuple):
    """A response from Toolcrib. The body is empty if the response is an open stream of events."""

    response: httpx2.Response
    body: dict[str, Any]

    @property
    def error(self) -> dict[str, Any]:
        """A call's record has an `error` too, but comes with the status 200."""
        return self.body["error"] if self.response.is_error else {}

    @property
    def is_replay(self) -> bool:
        return "Idempotent-Replayed" in self.response.headers

    @property
    def is_in_progress(self) -> bool:
        """A tool may raise the same code, but that has the status 424."""
        return self.response.status_code == 409 and self.error["code"] == "in_progress"

    @property
    def may_succeed_later(self) -> bool:
        return (
            bool(self.error.get("retry")) and not self.is_replay and self.error["code"] not in _NEED_A_PERSON
        )

    @property
    def covers_earlier_attempts(self) -> bool:
        """A refusal that comes before the key is looked up says nothing of how an earlier attempt ended."""
        if not self.error or self.is_replay or self.response.status_code == 424:
            return True
        return self.error["code"] in _AFTER_THE_KEY_CHECK


def send(
    policy: RetryPolicy, request: Request, *, waits_for_first_call: bool = True, may_have_run: bool = False
) -> Steps[Answer]:
    """Return Toolcrib's last answer. Raises NoReply if none came, or if a call's outcome is still unknown."""
    key = request.headers.get("Idempotency-Key")
    give_up_at = time.monotonic() + policy.timeout
    retry = 0
    while True:
        outcome = _interpret(request, (yield request))
        if isinstance(outcome, Lost):
            may_have_run |= outcome.was_sent and key is not None
            pause = policy.pause_before(retry, outcome.retry_after) if outcome.may_pass else None
            if pause is None:
                raise no_reply(outcome.cause, key, may_have_run=may_have_run)
            retry += 1
        else:
            may_have_run = may_have_run and not outcome.covers_earlier_attempts
            retry_after = _retry_after(outcome.response)
            if (
                outcome.is_in_progress
            ):  # Waiting for the first attempt to end is no failure, and uses no retry.
                if not waits_for_first_call:
                    return outcome
                pause = Pause(retry_after or 1) if time.monotonic() < give_up_at else None
            else:
                pause = policy.pause_before(retry, retry_after) if outcome.may_succeed_later else None
                retry += 1
            if pause is None and may_have_run:
                cause = f"it was lost, and the repeat got {outcome.error['code']}: {outcome.error['message']}"
                raise no_reply(cause, key, may_have_run=True)
            if pause is None:
                return outcome
        yield pause


def no_reply(cause: str, key: str | None, *, may_have_run: bool) -> NoReply:
    message = f"Toolcrib's reply did not arrive ({cause.rstrip('.')})."
    if may_have_run:
        message += f" The call may have run. To repeat it safely, pass idempotency_key={key!r}."
    return NoReply(message, may_have_run, key)


def _interpret(request: Request, response: httpx2.Response | Lost) -> Answer | Lost:
    if isinstance(response, Lost):
        return response
    if request.is_streamed_in(response):
        return Answer(response, {})
    try:
        body = response.json()
    except ValueError:
        body = None
    match body:
        case {"ok": False, "error": {"code": str(), "message": str()}} if response.is_error:
            return Answer(response, body)
        case {"ok": True, "call_id": _} | {"results": _} | {"tools": _} | {"id": _} if response.is_success:
            return Answer(response, body)
    status = response.status_code
    return Lost(
        f"something else answered HTTP {status}; check the url and any proxy",
        was_sent=response.is_success or response.is_server_error,
        may_pass=status in _PASSING_STATUSES,
        retry_after=_retry_after(response),
    )


def _retry_after(response: httpx2.Response) -> float | None:
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isascii() and seconds.isdigit() else None
