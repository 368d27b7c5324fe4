"""Starts a queued call, if no other process has, and sees it to its end."""

import logging
import threading
import time

from django.db import Error as DatabaseError

from executor.audit import leases
from executor.audit.logs import CALLS
from executor.background import serialization
from executor.call.state import CallState
from executor.catalog.lookup import Catalog, current_catalog, unknown_tool
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.guards import approvals
from executor.pipeline import stages
from executor.pipeline.finalize import conclude, stop_the_clock
from executor.storage import vault
from executor.storage.group_commit import read, write
from registry.models import LongCall
from registry.models.audit import RUNNING
from registry.models.state import ENDED, QUEUED, STARTED

logger = logging.getLogger(__name__)

TABLE = LongCall._meta.db_table
work_to_do = threading.Event()
in_progress: dict[str, Deadline] = {}

_LONGEST_RUN_SECONDS = 3600
_WAIT_FOR_DATABASE_SECONDS = 60
_CLAIM = f"""
UPDATE {TABLE} SET state = '{STARTED}', request = '', held_until = ?, expires_at = ?
WHERE id = ? AND state = '{QUEUED}' RETURNING id
"""


def claim(call_id: str) -> tuple[Catalog, CallState] | None:
    """Only one claim ever succeeds, however often a broker delivers the call. Its holder must `finish` it."""
    waiting = read(f"SELECT request FROM {TABLE} WHERE id = ? AND state = '{QUEUED}'", call_id)
    if not waiting:
        return None
    catalog = current_catalog()
    reply = serialization.take_out(catalog, waiting[0][0])
    # Its caller was told of a failure if the database broke off while it was being queued.
    was_accepted = read(f"SELECT 1 FROM {CALLS.table} WHERE id = ? AND outcome = '{RUNNING}'", call_id)
    expiry = time.time() + _LONGEST_RUN_SECONDS + config.reply_seconds
    if not (write(_CLAIM, leases.expiry(), expiry, call_id) and was_accepted):
        return None
    leases.acquire(call_id)
    reply.call.within = in_progress[call_id] = Deadline(float("inf"))
    return catalog, reply


def finish(catalog: Catalog, reply: CallState) -> None:
    try:
        with stages.span_for(reply) as span:
            if not reply.failure and stages.attempt(_admit_again, catalog, reply):
                stages.attempt(stages.perform, catalog, reply)
            stop_the_clock(reply)
            _keep(reply)  # First, so that whoever sees the record ended finds the reply.
            conclude(reply, span)
    finally:
        leases.release(reply.call_id)
        del in_progress[reply.call_id]
        work_to_do.set()


def run(call_id: str) -> None:
    """Runs a queued call on this thread, unless it has been started already."""
    if claimed := claim(call_id):
        finish(*claimed)


def end_unstarted(call_id: str, failure: Failure) -> bool:
    """Ends a queued call with this failure, without running it. Returns False if it has been started already."""
    claimed = claim(call_id)
    if claimed is None:
        return False
    catalog, reply = claimed
    reply.failure = failure
    finish(catalog, reply)
    return True


def _admit_again(catalog: Catalog, reply: CallState) -> bool:
    """What was changed while the call waited applies to it."""
    call, version = reply.call, reply.version
    assert version and version.number
    credential = catalog.credential_with_id(call.key_id)
    if credential is None or credential.has_expired:
        raise Failure(
            "forbidden", "This call's key was revoked or expired before it could start. It has not run."
        )
    call.identity = credential.identity
    entry = catalog.entry(call.identity, call.tool)
    if entry is None:
        raise unknown_tool(call.tool, [])
    reply.entry = entry
    try:
        catalog.pinned(entry, version.number)
    except Failure:
        message = f"Version {version.number} was withdrawn before this call could start. Send the call again."
        raise Failure("conflict", message, retry=True) from None
    stages.note_what_it_reaches(catalog, reply, version)
    if reply.covered is None:
        approvals.require(catalog, reply)
    return True


def _keep(reply: CallState) -> None:
    """Waits out a restart of the database, since no client is waiting and the result was costly."""
    hidden, patience = vault.encrypt_json(reply.document()), Deadline(_WAIT_FOR_DATABASE_SECONDS)
    while True:
        try:
            update = f"UPDATE {TABLE} SET state = '{ENDED}', reply = ?, expires_at = ? WHERE id = ?"
            write(update, hidden, time.time() + config.reply_seconds, reply.call_id)
            return
        except DatabaseError as error:
            if patience.passed:
                logger.error("The reply to call %s could not be kept: %s", reply.call_id, error)
                return
            time.sleep(0.5)


def notice_cancellations() -> None:
    if in_progress:
        asked = f"SELECT id, cancelled_by FROM {TABLE} WHERE state = '{STARTED}' AND cancelled_by <> ''"
        for call_id, name in read(asked):
            if within := in_progress.get(call_id):
                within.cancel(f"The call was cancelled by {name}")
