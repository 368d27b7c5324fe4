"""Keeps one OAuth access token fresh for all the calls of this process that need it."""

import collections
import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from executor.core.deadline import SHUTDOWN, Deadline
from executor.core.errors import Delivery, Failure

logger = logging.getLogger(__name__)

FETCH_SECONDS = 20
# For this long after a fetch has failed, calls are given its failure, so that a provider in trouble is spared.
_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 60
# An upstream that refuses every token would otherwise cost a new one for each call.
_MAX_REJECTIONS = 5
_REJECTION_WINDOW_SECONDS = 10


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    lifetime: float = math.inf  # In seconds. A token that states none is used until it is refused.


@dataclass(frozen=True)
class _HeldToken:
    value: str = field(repr=False)
    renew_at: float
    usable_until: float


@dataclass
class _Fetch:
    """One request for a token. Once it is `done`, it has a `token` or a `failure`."""

    done: threading.Event = field(default_factory=threading.Event)
    token: str = field(default="", repr=False)
    failure: Failure | None = None
    shared_until: float = math.inf


class AccessTokens:
    """The tokens of one account. `fetch` gets a new one, by whichever grant the account uses.

    Both methods block, and raise only a `Failure` whose delivery is `NEVER_SENT`, even at the deadline. A fetch has a
    thread and a time limit of its own, so that a call which gives up does not fail those that wait with it.
    """

    def __init__(self, connection_name: str, fetch: Callable[[Deadline], Token]) -> None:
        self._connection_name = connection_name
        self._fetch_token = fetch
        self._lock = threading.Lock()
        self._held: _HeldToken | None = None
        self._fetch: _Fetch | None = None
        self._rejections = collections.deque([-math.inf], maxlen=_MAX_REJECTIONS)

    def current(self, deadline: Deadline) -> str:
        """Returns a token that has not expired. One that soon will is replaced in the background."""
        with self._lock:
            held, now = self._held, time.monotonic()
            if held and now < held.renew_at:
                return held.value
            fetch = self._shared_fetch()
            if held and now < held.usable_until:
                return held.value
        return self._wait_for(fetch, deadline)

    def renew(self, rejected: str, deadline: Deadline) -> str:
        """Returns the token to try after a 401. Calls that had the same token refused share one new token."""
        with self._lock:
            now = time.monotonic()
            may_replace = now - self._rejections[0] > _REJECTION_WINDOW_SECONDS
            if self._held and self._held.value == rejected and may_replace:
                self._held = None
                self._rejections.append(now)
        return self.current(deadline)

    def _shared_fetch(self) -> _Fetch:
        """Returns the fetch that is under way or has just failed, or else starts one. Hold the lock."""
        if self._fetch is None or time.monotonic() >= self._fetch.shared_until:
            fetch = _Fetch()
            # The copied context puts the request into the trace of the call that caused it.
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._run, fetch), name="oauth-token", daemon=True).start()
            self._fetch = fetch
        return self._fetch

    def _run(self, fetch: _Fetch) -> None:
        began = time.monotonic()
        try:
            token = self._fetch_token(Deadline(FETCH_SECONDS))
        except Exception as error:
            failure = fetch.failure = self._failure_of(error)
            logger.warning("%s", failure.traceback or failure.message)
            pause = min(failure.retry_after or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
            fetch.shared_until = time.monotonic() + pause
        else:
            fetch.token = token.value
            expires_at = began + token.lifetime
            with self._lock:
                self._held = _HeldToken(
                    token.value,
                    renew_at=expires_at - min(token.lifetime / 4, 60),
                    # The margin is for the request's way to the upstream, and for clocks that differ.
                    usable_until=expires_at - min(token.lifetime / 8, 10),
                )
                self._fetch = None
        finally:
            fetch.done.set()

    def _failure_of(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error
        lead = f"The connection {self._connection_name} got no OAuth token"
        if isinstance(error, TimeoutError):
            return Failure("unavailable", f"{lead} within {FETCH_SECONDS} s.", fault="upstream")
        # The error's text is left out, as it could quote a secret.
        return Failure("internal", f"{lead}, because of a fault in Toolcrib ({type(error).__name__}).")

    def _wait_for(self, fetch: _Fetch, deadline: Deadline) -> str:
        try:
            while not fetch.done.wait(deadline.next_wait()):
                pass
        except TimeoutError:
            raise _never_sent(self._gave_up(deadline)) from None
        if fetch.failure:
            raise _never_sent(fetch.failure)
        return fetch.token

    def _gave_up(self, deadline: Deadline) -> Failure:
        reason = deadline.cancelled
        waiting = f"the connection {self._connection_name} waited for an OAuth token"
        message = f"{reason or 'The time ran out'} while {waiting}."
        if reason:
            return Failure("unavailable" if reason == SHUTDOWN else "cancelled", message)
        return Failure("timeout", message, fault="upstream")


def _never_sent(failure: Failure) -> Failure:
    """Returns a copy for one of the calls that waited for the token."""
    own = failure.copy()
    own.status = 424  # The tool had begun to run.
    own.delivery = Delivery.NEVER_SENT
    return own
