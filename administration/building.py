"""Builds environments in the background. Any server process or Celery worker may take a request on."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Iterator, Sequence

from django.db import Error as DatabaseError

from administration.actions.environments import FinishedBuild, use_build
from administration.changes import changing, log_change
from administration.publishing.environment_requests import BuildRequest
from administration.publishing.environment_tests import FailedTest, TestsFailed, live_users
from administration.publishing.pre_publish_tests import AppliedChange, commit_if_tests_pass
from executor.catalog.lookup import current_catalog
from executor.core.errors import Failure
from executor.environments import local_builds, store
from executor.environments.build_job import BuildCancelled, BuildFailed, BuildJob
from executor.limits import concurrency
from executor.storage.group_commit import release_connection
from registry.identity import ENVIRONMENTS
from registry.locks import Lock
from registry.models import Environment
from registry.models.environments import BUILDING, FAILED, EnvironmentQuerySet

logger = logging.getLogger(__name__)

LEASE_SECONDS = 15
_REPORT_EVERY_SECONDS = 0.5
_MAX_FAILED_TESTS = 20
_free_builders = threading.Semaphore(2)
_tokens: set[str] = set()  # These mark the requests that this process is building.


def start_builds() -> None:
    """Take on the requests that nobody is building, and install the working builds that this machine lacks."""
    if concurrency.draining.is_set():
        return
    for name, state in current_catalog().environments().items():
        if state.build_id:
            local_builds.install_if_missing(name, state.build_id)
        if state.status == BUILDING and _free_builders.acquire(blocking=False):
            threading.Thread(target=_build_if_unclaimed, args=[name], name="build", daemon=True).start()


def remove_unused_builds() -> None:
    store.remove_unused(state.build_id for state in current_catalog().environments().values())


def release_claims() -> None:
    """Let another process take over this one's builds at once. Its builders may not live to do so themselves."""
    if tokens := list(_tokens):
        with contextlib.suppress(DatabaseError):  # Then the leases run out.
            Environment.objects.filter(builder__in=tokens).update(builder="", leased_until=0)


def _build_if_unclaimed(name: str) -> None:
    token = secrets.token_hex(16)
    unclaimed = Environment.objects.filter(name=name, status=BUILDING, leased_until__lt=time.time())
    _tokens.add(token)
    try:
        if unclaimed.update(builder=token, leased_until=time.time() + LEASE_SECONDS):
            _build(Environment.objects.filter(name=name, builder=token))
    except DatabaseError as error:
        logger.warning("Building the environment %s will be tried again: %s", name, error)
    finally:
        _tokens.discard(token)
        release_connection()
        _free_builders.release()


def _build(claimed: EnvironmentQuerySet) -> None:
    """`claimed` finds the environment for as long as the request is this thread's to build."""
    job = BuildJob()
    try:
        environment = _still_claimed(claimed)
        release_connection()
        request = BuildRequest.stored_in(environment)
        with _reporting(claimed, job):
            lock = request.build(job, environment.lock)
            if lock.build_id != environment.build_id and (users := live_users([environment.name])):
                job.say(f"Trying the tools that use it ({len(users):,}), with their saved tests.")
            _activate(claimed, request, lock, job)
    except BuildCancelled:
        claimed.update(builder="", leased_until=0)
    except BuildFailed as failure:
        _fail(claimed, job, str(failure))
    except TestsFailed as failure:
        failed = failure.failed[:_MAX_FAILED_TESTS]
        for test in failed:
            job.say(test.headline)
        _fail(claimed, job, "The new packages would break tools that use the environment.", failed)
    except Failure as failure:
        _fail(claimed, job, f"The tools that use the environment could not be tried. {failure.message}")
    except DatabaseError:
        raise
    except Exception:
        logger.exception("A build failed inside Toolcrib.")
        _fail(claimed, job, "Toolcrib itself failed. The server's log has the cause.")


def _still_claimed(claimed: EnvironmentQuerySet) -> Environment:
    environment = claimed.select_related("owner").first()
    if environment is None:
        raise BuildCancelled
    return environment


@contextlib.contextmanager
def _reporting(claimed: EnvironmentQuerySet, job: BuildJob) -> Iterator[None]:
    """Keeps storing the log and renewing the lease, and cancels the job once it is no longer wanted."""
    ended = threading.Event()

    def report() -> None:
        while not ended.wait(_REPORT_EVERY_SECONDS):
            with contextlib.suppress(DatabaseError):  # The lease outlasts a short outage.
                if not claimed.update(log=job.log, leased_until=time.time() + LEASE_SECONDS):
                    job.deadline.cancel()
            release_connection()

    threading.Thread(target=report, name="build log", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _activate(claimed: EnvironmentQuerySet, request: BuildRequest, lock: Lock, job: BuildJob) -> None:
    def change() -> AppliedChange[None]:
        environment = _still_claimed(claimed)
        before = environment.summary()
        use_build(environment, request, FinishedBuild(lock, f"{job.log}\nReady."))
        environment.save()
        log_change(ENVIRONMENTS, "build", "environment", environment.name, before, environment.summary())
        rebuilt = [] if before["build"] == lock.build_id else [environment.name]
        return AppliedChange(result=None, newly_live=[], rebuilt_environments=rebuilt)

    commit_if_tests_pass(ENVIRONMENTS, change)


def _fail(claimed: EnvironmentQuerySet, job: BuildJob, reason: str, tests: Sequence[FailedTest] = ()) -> None:
    if concurrency.draining.is_set():  # The shutdown may be the cause, so another process starts over.
        claimed.update(builder="", leased_until=0)
        return
    with contextlib.suppress(BuildCancelled), changing():
        environment = _still_claimed(claimed)
        before = environment.summary()
        job.say(f"Failed. {reason.splitlines()[0]}")
        environment.status = FAILED
        environment.log = job.log
        environment.error = reason
        environment.failed_tests = [list(test) for test in tests]
        environment.builder = ""
        environment.save()
        log_change(ENVIRONMENTS, "fail_build", "environment", environment.name, before, environment.summary())
