"""Gets queued calls started: on this server's own threads, or by telling the broker."""

import threading
import time

from executor.background import runner
from executor.background.runner import TABLE
from executor.core.config import config
from executor.core.errors import Failure
from executor.limits import concurrency
from executor.storage.group_commit import read, write
from registry.models.state import QUEUED

_QUEUED = f"FROM {TABLE} WHERE state = '{QUEUED}'"
_FIRST_REMINDER_SECONDS, _LONGEST_SILENCE_SECONDS = 5, 120


def dispatch() -> None:
    if concurrency.draining.is_set():
        return
    room = config.long_call_threads - len(runner.in_progress)
    if config.broker_url:
        _tell_the_broker()
    elif room > 0:
        for (call_id,) in read(f"SELECT id {_QUEUED} ORDER BY accepted_at LIMIT ?", room):
            if claimed := runner.claim(call_id):
                threading.Thread(target=runner.finish, args=claimed, name="long call", daemon=True).start()


def _tell_the_broker() -> None:
    """Again and again until a worker has taken the call, because a broker or a worker may lose a message."""
    now = time.time()
    due = read(f"SELECT id, accepted_at {_QUEUED} AND offer_at <= ? ORDER BY accepted_at", now)
    postpone = f"UPDATE {TABLE} SET offer_at = ? WHERE id = ?"
    for call_id, accepted_at in due:
        from executor.background import broker  # Celery is heavy.

        silence = min(max(now - accepted_at, _FIRST_REMINDER_SECONDS), _LONGEST_SILENCE_SECONDS)
        if write(f"{postpone} AND offer_at <= ? RETURNING id", now + silence, call_id, now):
            try:
                broker.offer(call_id)
            except Failure:
                write(postpone, 0, call_id)
                raise


def end_overdue() -> None:
    message = f"Nothing was free to start this call within {config.queue_seconds:,} s. It has not run."
    for (call_id,) in read(f"SELECT id {_QUEUED} AND accepted_at < ?", time.time() - config.queue_seconds):
        runner.run(call_id, Failure("unavailable", message))


def count_queued() -> int:
    return int(read(f"SELECT count(*) {_QUEUED}")[0][0])
