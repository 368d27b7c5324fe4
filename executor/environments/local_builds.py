"""Gets an environment's working build onto this machine, which may not be the one that resolved it."""

import logging
import threading
import time
from dataclasses import dataclass, field

from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.environments import store
from executor.environments.build_job import BuildCancelled, BuildFailed, BuildJob
from executor.sandbox.builds import Build
from executor.storage.group_commit import release_connection
from registry.locks import Lock
from registry.models import Environment

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2
_MAX_RETRY_SECONDS = 300


@dataclass
class _Attempt:
    failures: int  # This counts the attempts before it that failed in a row.
    ended: threading.Event = field(default_factory=threading.Event)
    ended_at: float = 0
    problem: str = ""

    def may_be_repeated(self, *, is_awaited: bool) -> bool:
        """While no call needs the build, the pauses grow, so that a hopeless one is not downloaded all day."""
        pause = RETRY_SECONDS if is_awaited else min(RETRY_SECONDS * 2**self.failures, _MAX_RETRY_SECONDS)
        return self.ended.is_set() and (not self.problem or time.monotonic() - self.ended_at >= pause)


_attempts: dict[str, _Attempt] = {}  # This has the latest for each build's id.
_starting = threading.Lock()


def wait_for_build(environment: str, build_id: str, deadline: Deadline) -> Build:
    """Return the build once it is installed here. Raises `unavailable` if it is not by the deadline."""
    folder = store.folder_of(build_id)
    if not folder.exists():
        attempt = _start(environment, build_id, is_awaited=True)
        while not deadline.passed and not attempt.ended.wait(0.05):
            pass
        if not folder.exists():
            state = "could not install" if attempt.problem else "is still installing"
            cause = " Its log has the cause." if attempt.problem else ""
            raise Failure(
                "unavailable",
                f"This server {state} the packages of the environment {environment}.{cause} "
                "The tool did not run. Try again shortly.",
                retry_after=RETRY_SECONDS,
            )
    return Build(build_id, environment, folder)


def install_if_missing(environment: str, build_id: str) -> None:
    """Returns at once, and installs in the background."""
    if not store.folder_of(build_id).exists():
        _start(environment, build_id, is_awaited=False)


def problem_with(build_id: str) -> str:
    """Why this process last failed to install the build, if the build is still missing."""
    attempt = _attempts.get(build_id)
    return attempt.problem if attempt and not store.folder_of(build_id).exists() else ""


def _start(environment: str, build_id: str, *, is_awaited: bool) -> _Attempt:
    with _starting:
        last = _attempts.get(build_id)
        if last and not last.may_be_repeated(is_awaited=is_awaited):
            return last
        attempt = _attempts[build_id] = _Attempt(last.failures + 1 if last and last.problem else 0)
    threading.Thread(
        target=_install, args=(environment, build_id, attempt), name="install", daemon=True
    ).start()
    return attempt


def _install(environment: str, build_id: str, attempt: _Attempt) -> None:
    try:
        if lock := _stored_lock(build_id):  # It has none if the environment has changed meanwhile.
            store.install(lock, BuildJob())
    except BuildCancelled:
        pass
    except Exception as error:
        attempt.problem = str(error) if isinstance(error, BuildFailed) else "The server's log has the cause."
        is_expected = isinstance(error, BuildFailed)
        logger.error(
            "The environment %s cannot be installed: %s", environment, error, exc_info=not is_expected
        )
    finally:
        attempt.ended_at = time.monotonic()
        attempt.ended.set()


def _stored_lock(build_id: str) -> Lock | None:
    try:
        stored = Environment.objects.filter(build_id=build_id).first()
        return stored.lock if stored else None
    finally:
        release_connection()
