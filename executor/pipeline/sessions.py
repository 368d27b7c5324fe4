"""State that calls with one session id share. It belongs to one caller and user."""

import hashlib
import random
import secrets
import time
from typing import Any

from django.db.models import Q, QuerySet

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.storage.group_commit import release_connection
from registry import jsontext
from registry.identity import Identity
from registry.models import SessionState

# A session has two parts, stored apart: what tools keep in it, and an agent's conversation.
STATE, CONVERSATION = "state", "conversation"
_LEASE_GRACE_SECONDS = 5


def _key(identity: Identity, user_id: str | None, session_id: str, part: str) -> str:
    return hashlib.sha256(
        jsontext.canonical([identity.scope, user_id, session_id, part]).encode()
    ).hexdigest()


class Session:
    """Whoever takes a session holds a lease on its row, so that parallel calls take turns, in every process."""

    def __init__(self, identity: Identity, user_id: str | None, session_id: str, part: str = STATE) -> None:
        self.key = _key(identity, user_id, session_id, part)
        self.lease: str | None = None

    @property
    def rows(self) -> QuerySet[SessionState]:
        return SessionState.objects.filter(key=self.key)

    def peek(self) -> dict[str, Any]:
        """Reads the value without taking the lease."""
        try:
            return dict(
                self.rows.filter(expires_at__gt=time.time()).values_list("value", flat=True).first() or {}
            )
        finally:
            release_connection()

    def take(self, deadline: Deadline) -> dict[str, Any]:
        """Waits for the lease, and returns the value. Raises TimeoutError at the deadline."""
        lease = self.lease or secrets.token_hex(8)
        try:
            while True:
                now = time.time()
                until = now + deadline.remaining() + _LEASE_GRACE_SECONDS
                SessionState.objects.bulk_create(
                    [SessionState(key=self.key, value={})], ignore_conflicts=True
                )
                free_or_ours = self.rows.filter(Q(leased_until__lt=now) | Q(lease=lease))
                if free_or_ours.update(lease=lease, leased_until=until):
                    self.lease = lease
                    return self.peek()
                while self.rows.filter(leased_until__gte=time.time()).exists():
                    release_connection()
                    deadline.sleep(random.uniform(0.005, 0.05))
        finally:
            release_connection()

    def put(self, value: dict[str, Any], limit: int | None = None) -> None:
        """Stores the value and ends the lease. If the session was deleted meanwhile, it stays deleted."""
        if limit and len(jsontext.dumps(value).encode()) > limit:
            raise Failure(
                "resource_limit", f"A session holds at most {limit:,} bytes. Nothing was saved.", started=True
            )
        self._end_lease(value=value, expires_at=time.time() + config.session_seconds)

    def release(self) -> None:
        """Ends the lease, if it is held, and leaves the value as it was."""
        self._end_lease()

    def _end_lease(self, **changes: Any) -> None:
        if self.lease:
            try:
                self.rows.filter(lease=self.lease).update(lease="", leased_until=0, **changes)
            finally:
                self.lease = None
                release_connection()


def delete_session(identity: Identity, user_id: str | None, session_id: str) -> None:
    SessionState.objects.filter(
        key__in=[_key(identity, user_id, session_id, part) for part in (STATE, CONVERSATION)]
    ).delete()
