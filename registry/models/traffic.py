"""Counts over time: of calls, for the traffic charts, and of refusals for overload."""

from typing import Any, Self

from django.db import models

from registry.identity import Identity

# The upper ends of the latency bands, in milliseconds. Each has a column in `Tally`.
BANDS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000, 30_000, 3_600_000)
BAND_COLUMNS = tuple(f"within_{bound}" for bound in BANDS)
ALL_TOOLS = 0
NO_CALLER = ""


class Tally(models.Model):
    """The calls to one tool in one minute, hour or day. Charts read these, and never the log."""

    span = models.IntegerField()  # Seconds.
    subject = models.BigIntegerField()  # A tool's id, or ALL_TOOLS.
    start = models.BigIntegerField()  # Unix time.
    calls = models.BigIntegerField()
    errors = models.BigIntegerField()
    cached = models.BigIntegerField()
    total_ms = models.FloatField()

    # The number of calls in each of `BANDS`: slower than the bound before, and at most this many milliseconds.
    within_1 = models.BigIntegerField()
    within_2 = models.BigIntegerField()
    within_3 = models.BigIntegerField()
    within_5 = models.BigIntegerField()
    within_10 = models.BigIntegerField()
    within_20 = models.BigIntegerField()
    within_30 = models.BigIntegerField()
    within_50 = models.BigIntegerField()
    within_100 = models.BigIntegerField()
    within_200 = models.BigIntegerField()
    within_300 = models.BigIntegerField()
    within_500 = models.BigIntegerField()
    within_1000 = models.BigIntegerField()
    within_2000 = models.BigIntegerField()
    within_5000 = models.BigIntegerField()
    within_10000 = models.BigIntegerField()
    within_30000 = models.BigIntegerField()
    within_3600000 = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["span", "subject", "start"], name="tally_per_period")]

    def __str__(self) -> str:
        return f"{self.calls} calls"


class OverloadQuerySet(models.QuerySet["Overload"]):
    def readable_by(self, identity: Identity) -> Self:
        if identity.may_everywhere("read_audit"):
            return self.all()
        if identity.fixed_user_id:  # The counts include the caller's other users.
            return self.none()
        # The date keeps a new caller from reading the counts of a deleted one with the same name.
        assert identity.created_at
        return self.filter(
            caller=identity.name, minute__gte=identity.created_at.replace(second=0, microsecond=0)
        )


class Overload(models.Model):
    """How often one caller was refused in one minute because a server was overloaded."""

    minute = models.DateTimeField()
    caller = models.CharField(max_length=128, blank=True)  # NO_CALLER stands for all who had no valid key.
    requests = models.BigIntegerField()  # These were turned away unread, and have no record.
    calls = models.BigIntegerField()  # These were refused later, and have a record.

    objects = OverloadQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["minute", "caller"], name="overload_per_minute")]

    def __str__(self) -> str:
        return f"{self.caller} at {self.minute}"

    def document(self) -> dict[str, Any]:
        return {
            "minute": self.minute.isoformat(),
            "caller": self.caller or None,
            "requests": self.requests,
            "calls": self.calls,
        }
