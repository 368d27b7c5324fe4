"""Chores that each server process does in the background."""

import logging
import threading
import time

from django.db import Error, connection
from django.utils import timezone

from executor.errors import Failure
from executor.upstream.idle import close_unused_connections
from registry.models import CallRecord, RateWindow, SessionState
from registry.models.audit import RUNNING

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 30


def tidy() -> None:
    close_unused_connections()
    lost = Failure("outcome_unknown", "The server stopped during this call. The action may have happened.")
    abandoned = CallRecord.objects.filter(outcome=RUNNING, abandoned_after__lt=timezone.now())
    abandoned.update(outcome=lost.code, error=lost.document(), abandoned_after=None)
    SessionState.objects.filter(expires_at__lt=time.time(), leased_until__lt=time.time()).delete()
    RateWindow.objects.filter(ends_at__lt=time.time()).delete()


def start() -> None:
    threading.Thread(target=_keep_tidying, name="housekeeping", daemon=True).start()


def _keep_tidying() -> None:
    while True:
        try:
            tidy()
        except Error as error:
            logger.warning("Housekeeping could not use the database: %s", error)
        finally:
            connection.close()
        time.sleep(_INTERVAL_SECONDS)
