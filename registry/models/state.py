"""State that all servers share: the installation, counts, sessions, idempotency keys and the queue of long
calls.
"""

from django.db import models

from registry.fields import JSONTextField


class Installation(models.Model):
    """The single row that describes this database."""

    generation = models.BigIntegerField(default=0)  # Replaced by every change that a call must see.
    secret_fingerprint = models.CharField(max_length=64)
    lasting_key = models.TextField()  # Encrypted. Unlike the secret key, it is never rotated. See `vault`.
    first_served_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"generation {self.generation}"


class RateWindow(models.Model):
    """The count of calls against one rate limit or quota in its current period."""

    key = models.CharField(max_length=400, primary_key=True)
    used = models.BigIntegerField()
    ends_at = models.FloatField()  # Unix time.

    def __str__(self) -> str:
        return self.key


class SessionState(models.Model):
    """What tools have stored in `context.session` for one session."""

    key = models.CharField(max_length=64, primary_key=True)  # A hash of the caller, user and session id.
    value = JSONTextField()  # An object, encrypted as a string.
    expires_at = models.FloatField(default=0, db_index=True)  # Unix time, as is leased_until.
    lease = models.CharField(max_length=16, blank=True)  # A random token of the call that holds the session.
    leased_until = models.FloatField(default=0)

    def __str__(self) -> str:
        return self.key


class RecentTag(models.Model):
    """A tag of a tool that was called in a session, or lately by a caller and user. Rules read these."""

    pk = models.CompositePrimaryKey("key", "tag")
    key = models.CharField(max_length=64)  # A hash of the caller, the user and any session id.
    tag = models.TextField()  # In lower case.
    expires_at = models.FloatField(db_index=True)  # Unix time.

    def __str__(self) -> str:
        return self.tag


class IdempotencyKey(models.Model):
    """A key that a caller sent with a call, and the reply to send again if the call is repeated."""

    key = models.CharField(max_length=64, primary_key=True)  # A hash of the caller and what it sent.
    fingerprint = models.CharField(max_length=64)  # A hash of the call, to refuse the key for another.
    call_id = models.CharField(max_length=36, db_index=True)
    reply = models.TextField(blank=True)  # Encrypted. Empty until the call has ended.
    abandoned_after = models.FloatField()  # Unix time, as is expires_at.
    expires_at = models.FloatField(db_index=True)

    def __str__(self) -> str:
        return self.key


class McpCancellation(models.Model):
    """An MCP client's wish to cancel a request that another process may be running."""

    # A hash of the caller, its session and the request's id.
    key = models.CharField(max_length=64, primary_key=True)
    expires_at = models.FloatField()  # Unix time.

    def __str__(self) -> str:
        return self.key


QUEUED = "queued"
STARTED = "running"
ENDED = "ended"


class LongCall(models.Model):
    """A call that was accepted for later. This table is the queue; a broker only wakes the workers."""

    id = models.CharField(max_length=36, primary_key=True)  # The same as the id of its audit record.
    scope = models.CharField(max_length=128)  # The caller's `Identity.scope`.
    state = models.CharField(max_length=8)
    request = models.TextField(blank=True)  # Encrypted. Emptied when it starts.
    reply = models.TextField(blank=True)  # Encrypted.
    may_act = models.BooleanField()  # False if it only reads, and so is safe to send again.
    cancelled_by = models.CharField(max_length=128, blank=True)
    accepted_at = models.FloatField()  # Unix time, as are the rest.
    offer_at = models.FloatField()  # When the broker is next told of it.
    held_until = models.FloatField(db_index=True)  # Until then it is not abandoned, even without a lease.
    expires_at = models.FloatField(db_index=True)

    class Meta:
        indexes = [models.Index(fields=["state", "accepted_at"], name="long_call_by_state")]

    def __str__(self) -> str:
        return self.id
