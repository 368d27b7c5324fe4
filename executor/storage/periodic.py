"""Work that a process repeats in the background."""

import logging
import secrets
import threading
from collections.abc import Callable

from django.db import Error

from executor.core.errors import Failure
from executor.storage.group_commit import release_connection

logger = logging.getLogger(__name__)


def run_periodically(
    task: Callable[[], object],
    every_seconds: float | Callable[[], float],
    wake_up: threading.Event | None = None,
) -> None:
    """Repeat a task on a thread of its own, so that a slow task delays no other.

    Setting `wake_up` starts the next run at once. Of several failures in a row, only the first is logged.
    """
    wake_up_event = wake_up or threading.Event()

    def repeat() -> None:
        is_failing = False
        while True:
            try:
                task()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    is_expected = isinstance(error, Error | Failure)
                    logger.warning("%s failed: %s", task.__name__, error, exc_info=not is_expected)
                is_failing = True
            release_connection()
            seconds = every_seconds() if callable(every_seconds) else every_seconds
            # The jitter keeps processes that started together from doing the same work at the same time.
            wake_up_event.wait(seconds * secrets.SystemRandom().uniform(0.7, 1))
            wake_up_event.clear()

    threading.Thread(target=repeat, name=task.__name__, daemon=True).start()
