"""Starts a queued call, if no other process has, and sees it to its end."""

import logging
import threading
import time
from typing import NamedTuple

from django.db import Error as DatabaseError

from executor.audit import leases
from executor.audit.logs import CALLS
from executor.background import serialization
from executor.call.state import CallState
from executor.catalog.lookup import Catalog, current_catalog, unknown_tool
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.guards import accounts, approvals, rules
from executor.guards.authentication import current_identity
from executor.pipeline import stages
from executor.pipeline.finalize import finalize, stop_clock
from executor.pipeline.privacy import note_privacy
from executor.redaction.trail import for_storage
from executor.storage import vault
from executor.storage.group_commit import read, write
from registry.models import LongCall, ToolVersion
from registry.models.audit import RUNNING
from registry.models.state import ENDED, QUEUED, STARTED

logger = logging.getLogger(__name__)

TABLE = LongCall._meta.db_table
work_to_do = threading.Event()  # Setting this wakes the dispatcher.
in_progress: dict[str, Deadline] = {}  # Cancelling a call's deadline stops it.

_MAX_RUN_SECONDS = 3600
_WAIT_FOR_DATABASE_SECONDS = 60
_CLAIM = f"""
UPDATE {TABLE} SET state = '{STARTED}', request = '', held_until = ?, expires_at = ?
WHERE id = ? AND state = '{QUEUED}' RETURNING id
"""
# With no lease, the call is then recorded as one that was lost before it could act.
_ABANDON = f"""
UPDATE {TABLE} SET state = '{STARTED}', request = '', may_act = FALSE, held_until = 0, expires_at = ?
WHERE id = ? AND state = '{QUEUED}'
"""


class Claim(NamedTuple):
    catalog: Catalog
    state: CallState


def claim(call_id: str) -> Claim | None:
    """Only one claim ever succeeds, however often a broker delivers the call. Its holder must `finish` it."""
    queued = read(f"SELECT request FROM {TABLE} WHERE id = ? AND state = '{QUEUED}'", call_id)
    if not queued:
        return None
    [(encrypted,)] = queued
    catalog = current_catalog()
    try:
        state = serialization.deserialize(catalog, encrypted)
    except ToolVersion.DoesNotExist:  # A restore has removed it. The call must not hold up the queue.
        write(_ABANDON, time.time() + config.reply_seconds, call_id)
        return None
    # If the database failed while the call was being queued, its caller was told so, and it must not run.
    was_accepted = read(f"SELECT 1 FROM {CALLS.table} WHERE id = ? AND outcome = '{RUNNING}'", call_id)
    expiry = time.time() + _MAX_RUN_SECONDS + config.reply_seconds
    if not (write(_CLAIM, leases.expiry(), expiry, call_id) and was_accepted):
        return None
    leases.acquire(call_id)
    state.call.within = in_progress[call_id] = Deadline(float("inf"))
    return Claim(catalog, state)


def finish(catalog: Catalog, state: CallState) -> None:
    try:
        with stages.start_span(state) as span:
            if not state.failure and stages.run_stage(_admit_again, catalog, state):
                stages.run_stage(stages.perform, catalog, state)
            stop_clock(state)
            # The reply is stored first, so that whoever sees that the record has ended also finds it.
            _store_reply(state)
            finalize(state, span)
    finally:
        leases.release(state.call_id)
        del in_progress[state.call_id]


def end_unstarted(call_id: str, failure: Failure) -> bool:
    """Ends a queued call with this failure, without running it. Returns False if it has been started already."""
    claimed = claim(call_id)
    if claimed is None:
        return False
    claimed.state.outcome.failure = failure
    finish(*claimed)
    return True


def _admit_again(catalog: Catalog, state: CallState) -> bool:
    """Repeats the checks of access, so that changes made while the call waited apply to it."""
    call, version = state.call, state.resolution.version
    assert version and version.number
    call.identity = current_identity(catalog, call.identity, call.key_id)
    entry = catalog.entry(call.identity, call.tool)
    if entry is None:
        raise unknown_tool(call.tool, [])
    state.resolution = state.resolution._replace(entry=entry)
    try:
        catalog.pinned(entry, version.number)
    except Failure:
        message = f"Version {version.number} was withdrawn before this call could start. Send the call again."
        raise Failure("conflict", message, retry=True) from None
    note_privacy(catalog, call, state.resolution, state.privacy)
    accepted_under = state.admission.rules
    rules.enforce(catalog, state, version)
    accounts.require(catalog, call, version)
    unseen = approvals.conditions_of(state.admission.rules) - approvals.conditions_of(accepted_under)
    if state.admission.grant is None or unseen:
        approvals.require(catalog, state, version)
    else:
        state.admission.rules = accepted_under  # The record names those that its approval was given for.
    return True


def _store_reply(state: CallState) -> None:
    """Waits out a restart of the database, since no client is waiting and the result was costly."""
    encrypted = vault.encrypt_json(for_storage(state.document(), state.privacy.trail))
    deadline = Deadline(_WAIT_FOR_DATABASE_SECONDS)
    while True:
        try:
            update = f"UPDATE {TABLE} SET state = '{ENDED}', reply = ?, expires_at = ? WHERE id = ?"
            write(update, encrypted, time.time() + config.reply_seconds, state.call_id)
            return
        except DatabaseError as error:
            if deadline.passed:
                logger.error("The reply to call %s could not be kept: %s", state.call_id, error)
                return
            time.sleep(0.5)


def notice_cancellations() -> None:
    """Stops the calls of this process that someone has cancelled, perhaps through another process."""
    if in_progress:
        cancelled = f"SELECT id, cancelled_by FROM {TABLE} WHERE state = '{STARTED}' AND cancelled_by <> ''"
        for call_id, name in read(cancelled):
            if within := in_progress.get(call_id):
                within.cancel(f"The call was cancelled by {name}")
