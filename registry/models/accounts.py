"""People's own accounts at the systems that connections lead to."""

import time
from typing import Any

from django.db import models
from django.utils import timezone

from registry.models.access import Caller
from registry.models.connections import Connection


class ConnectedAccount(models.Model):
    """The OAuth tokens that one person has given Toolcrib for one connection."""

    # Connecting again makes a new id, so nothing that was kept for the earlier account is used for this one.
    id = models.CharField(max_length=36, primary_key=True)
    caller = models.ForeignKey(Caller, models.CASCADE, related_name="accounts")
    connection = models.ForeignKey(Connection, models.CASCADE, related_name="accounts")
    recipient = models.CharField(max_length=64)  # A hash of the settings that decide where the tokens go.
    sealed = models.TextField()  # The tokens and their client, encrypted.
    connected_at = models.DateTimeField(default=timezone.now)
    ends_at = models.FloatField(null=True)  # Unix time from which it is of no use, if that is known.
    revision = models.PositiveIntegerField(default=0)  # Each refresh adds one.
    # One process may refresh the tokens until this Unix time.
    refreshing_until = models.FloatField(default=0)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["caller", "connection"], name="one_account_each"),)

    def __str__(self) -> str:
        return self.id

    @property
    def has_lapsed(self) -> bool:
        return self.ends_at is not None and self.ends_at <= time.time()

    def document(self) -> dict[str, Any]:
        return {
            "connection": self.connection.name,
            "connected_at": self.connected_at.isoformat(),
            "state": "lapsed" if self.has_lapsed else "connected",
        }
