"""Gets queued calls started: on this server's own threads, or by telling the broker."""

import threading
import time

from executor.background import runner, scheduling
from executor.background.runner import TABLE
from executor.core.config import config
from executor.core.errors import Failure
from executor.limits import concurrency
from executor.storage.group_commit import read, write
from registry.models.state import QUEUED

_FROM_QUEUED = f"FROM {TABLE} WHERE state = '{QUEUED}'"
_MIN_REPUBLISH_SECONDS = 5
_MAX_REPUBLISH_SECONDS = 120


def dispatch() -> None:
    if concurrency.draining.is_set():
        return
    if config.broker_url:
        _publish_to_broker()
        return
    while call := scheduling.claim_next():
        threading.Thread(target=call.run, name="long call", daemon=True).start()


def _publish_to_broker() -> None:
    """Publishes each call again and again until a worker takes it, because a message may be lost."""
    now = time.time()
    due = read(f"SELECT id, accepted_at {_FROM_QUEUED} AND offer_at <= ? ORDER BY accepted_at", now)
    postpone = f"UPDATE {TABLE} SET offer_at = ? WHERE id = ?"
    for call_id, accepted_at in due:
        from executor.background import broker  # Importing Celery is slow, so it waits for a long call.

        pause = min(max(now - accepted_at, _MIN_REPUBLISH_SECONDS), _MAX_REPUBLISH_SECONDS)
        # Only one process succeeds in moving the time, and only that one publishes.
        if write(f"{postpone} AND offer_at <= ? RETURNING id", now + pause, call_id, now):
            try:
                broker.publish(call_id)
            except Failure:
                write(postpone, 0, call_id)
                raise


def end_overdue() -> None:
    """Fails the calls that have waited in the queue for too long."""
    message = f"Nothing was free to start this call within {config.queue_seconds:,} s. It has not run."
    for (call_id,) in read(
        f"SELECT id {_FROM_QUEUED} AND accepted_at < ?", time.time() - config.queue_seconds
    ):
        runner.end_unstarted(call_id, concurrency.Overloaded("unavailable", message))


def count_queued() -> int:
    [(count,)] = read(f"SELECT count(*) {_FROM_QUEUED}")
    return int(count)
