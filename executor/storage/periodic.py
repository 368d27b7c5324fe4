"""Work that a process repeats in the background."""

import logging
import random
import threading
from collections.abc import Callable

from django.db import Error

from executor.core.errors import Failure
from executor.storage.group_commit import release_connection

logger = logging.getLogger(__name__)


def run_periodically(
    chore: Callable[[], object], every_seconds: float, wake_up: threading.Event | None = None
) -> None:
    """Each chore has a thread, so that a slow one holds up no other."""
    woken = wake_up or threading.Event()

    def repeat() -> None:
        failing = False
        while True:
            try:
                chore()
                failing = False
            except Exception as error:
                if not failing:
                    expected = isinstance(error, Error | Failure)
                    logger.warning("%s failed: %s", chore.__name__, error, exc_info=not expected)
                failing = True
            release_connection()
            # Unevenly, or processes that began together would do the same work twice.
            woken.wait(every_seconds * random.uniform(0.7, 1))
            woken.clear()

    threading.Thread(target=repeat, name=chore.__name__, daemon=True).start()
