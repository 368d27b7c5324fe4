"""The start and the end of a process that runs calls: a server process or a Celery worker."""

import threading
import time

from administration import building, maintenance
from executor.background import runner
from executor.connections.mcp.connection import close_sessions
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.environments import build_job
from executor.limits import concurrency
from executor.sandbox import client
from executor.telemetry import logs, metrics, tracing
from toolcrib import allocator, installation

_FINAL_FLUSH_SECONDS = 3


def start() -> None:
    allocator.return_large_blocks()
    logs.start()
    metrics.start()
    tracing.start()
    maintenance.start()


def begin_draining() -> None:
    """Give running calls the drain time to finish, and then cancel them, which still gives each a reply and a
    record.
    """
    if not concurrency.draining.is_set():
        concurrency.draining.set()
        timer = threading.Timer(config.drain_seconds, Deadline.cancel_all)
        timer.daemon = True
        timer.start()


def finish() -> None:
    """Wait for the running calls, stop the sandbox and stdio servers, and flush the audit log, traces and log."""
    begin_draining()
    while runner.in_progress or concurrency.requests_in_progress:
        time.sleep(0.02)
    # These run on threads, because a database or a collector that hangs must not keep the process alive.
    flushes = [threading.Thread(target=work, daemon=True) for work in (_finish_storing, tracing.flush)]
    until = time.monotonic() + _FINAL_FLUSH_SECONDS
    for thread in flushes:
        thread.start()
    build_job.stop_all()
    client.shut_down()
    close_sessions()
    for thread in flushes:
        thread.join(until - time.monotonic())
    logs.flush()


def _finish_storing() -> None:
    building.release_claims()
    installation.finish()
