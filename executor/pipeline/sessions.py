"""State that calls with one session id share. It belongs to one caller and user."""

import hashlib
import itertools
import os
import secrets
import time
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet

from executor.audit import leases
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.storage import vault
from executor.storage.group_commit import placeholders, release_connection, write
from executor.storage.periodic import run_periodically
from registry import jsontext
from registry.identity import Identity
from registry.models import SessionState

# A session has two parts, stored apart: what tools keep in it, and an agent's conversation.
STATE, CONVERSATION = "state", "conversation"
_LEASE_GRACE_SECONDS = 5
_RENEWALS_PER_STATEMENT = 500


@dataclass(eq=False)
class _Lease:
    """A hold on one session. It is short and its process keeps renewing it, so it ends soon after a crash."""

    key: str
    token: str
    expires_at: float  # Unix time, as is renew_until.
    renew_until: float  # Just after the call's deadline, so that even a lease that is never ended expires.


_held_leases: set[_Lease] = set()
_renewer_by_pid: dict[int, object] = {}


def _keep_renewing(lease: _Lease) -> None:
    _held_leases.add(lease)
    token = object()
    if _renewer_by_pid.setdefault(os.getpid(), token) is token:
        run_periodically(_renew_session_leases, leases.RENEWAL_SECONDS)


def _renew_session_leases() -> None:
    now = time.time()
    _held_leases.difference_update([lease for lease in _held_leases.copy() if lease.renew_until < now])
    remaining = iter(_held_leases.copy())
    while batch := list(itertools.islice(remaining, _RENEWALS_PER_STATEMENT)):
        expiry = leases.expiry()
        values = placeholders(len(batch))
        write(
            f"UPDATE {SessionState._meta.db_table} SET leased_until = ? WHERE key IN {values} AND lease IN {values}",
            expiry,
            *(lease.key for lease in batch),
            *(lease.token for lease in batch),
        )
        for lease in batch:
            # A lease that was renewed too late stays marked as expired, since another call may have taken it.
            if lease.expires_at > time.time():
                lease.expires_at = expiry


def _key(identity: Identity, user_id: str | None, session_id: str, part: str) -> str:
    return hashlib.sha256(
        jsontext.canonical([identity.scope, user_id, session_id, part]).encode()
    ).hexdigest()


class Session:
    """Whoever takes a session holds a lease on its row, so that parallel calls take turns, in every process."""

    def __init__(self, identity: Identity, user_id: str | None, session_id: str, part: str = STATE) -> None:
        self.key = _key(identity, user_id, session_id, part)
        self.lease: _Lease | None = None

    @property
    def rows(self) -> QuerySet[SessionState]:
        return SessionState.objects.filter(key=self.key)

    def peek(self) -> dict[str, Any]:
        """Reads the value without taking the lease."""
        try:
            stored = self.rows.filter(expires_at__gt=time.time()).values_list("value", flat=True).first()
        finally:
            release_connection()
        # A new row holds an empty object, and release 0.1.0 stored every value as a plain one.
        return dict(vault.decrypt_json(stored) if isinstance(stored, str) else stored or {})

    def take(self, deadline: Deadline) -> dict[str, Any]:
        """Waits for the lease, and returns the value. Raises TimeoutError at the deadline."""
        token = self.lease.token if self.lease else secrets.token_hex(8)
        try:
            while True:
                now = time.time()
                renew_until = now + deadline.remaining() + _LEASE_GRACE_SECONDS
                SessionState.objects.bulk_create(
                    [SessionState(key=self.key, value={})], ignore_conflicts=True
                )
                free_or_ours = self.rows.filter(Q(leased_until__lt=now) | Q(lease=token))
                expiry = leases.expiry()
                if free_or_ours.update(lease=token, leased_until=expiry):
                    if self.lease:
                        _held_leases.discard(self.lease)
                    self.lease = _Lease(self.key, token, expiry, renew_until)
                    _keep_renewing(self.lease)
                    return self.peek()
                while self.rows.filter(leased_until__gte=time.time()).exists():
                    release_connection()
                    deadline.sleep(secrets.SystemRandom().uniform(0.005, 0.05))
        finally:
            release_connection()

    def put(self, value: dict[str, Any], limit: int | None = None) -> None:
        """Stores the value and ends the lease. If the session was deleted meanwhile, it stays deleted."""
        if limit and len(jsontext.dumps(value).encode()) > limit:
            raise Failure(
                "resource_limit", f"A session holds at most {limit:,} bytes. Nothing was saved.", started=True
            )
        lease = self.lease
        encrypted = vault.encrypt_json(value)  # Nobody can tell which parts of it are secret.
        was_saved = self._end_lease(value=encrypted, expires_at=time.time() + config.session_seconds)
        if lease and not was_saved and lease.expires_at < time.time():
            message = (
                "The server stalled during this call, and lost its lock on the session. Nothing was saved."
            )
            raise Failure("unavailable", message, started=True)

    def release(self) -> None:
        """Ends the lease, if it is held, and leaves the value as it was."""
        self._end_lease()

    def _end_lease(self, **changes: Any) -> bool:
        """Returns whether the lease was still held. Only then are the changes stored."""
        if self.lease is None:
            return False
        try:
            return bool(self.rows.filter(lease=self.lease.token).update(lease="", leased_until=0, **changes))
        finally:
            _held_leases.discard(self.lease)
            self.lease = None
            release_connection()


def delete_session(identity: Identity, user_id: str | None, session_id: str) -> None:
    SessionState.objects.filter(
        key__in=[_key(identity, user_id, session_id, part) for part in (STATE, CONVERSATION)]
    ).delete()
