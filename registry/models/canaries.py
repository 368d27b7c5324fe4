"""Canary releases, and the counts by which they are judged."""

from typing import Any

from django.db import models
from django.utils import timezone

COMPLETED = "completed"
STOPPED = "stopped"  # Someone rolled it back, published another version, or archived the tool.
FAILED = "failed"  # Toolcrib rolled it back by itself.


class Canary(models.Model):
    """A version that runs for some callers and users, beside the published one. `Tool.canary` is the running one."""

    version = models.ForeignKey("ToolVersion", models.CASCADE, related_name="+")
    baseline = models.ForeignKey("ToolVersion", models.CASCADE, related_name="+")  # The others run this.
    percent = models.PositiveSmallIntegerField()
    # These two are the baseline's, from before the canary began.
    earlier_calls = models.PositiveIntegerField()
    earlier_failures = models.PositiveIntegerField()
    # The latest runs are also judged by themselves. These are their window's number, and the tallies at its start.
    window = models.PositiveIntegerField(default=0, db_default=0)
    before_window = models.JSONField(null=True)
    started_by = models.CharField(max_length=128)
    started_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    ending = models.CharField(max_length=16, blank=True)
    reason = models.TextField(blank=True)  # This says why it failed.

    def __str__(self) -> str:
        return f"{self.version} for {self.percent}%"

    def document(self) -> dict[str, Any]:
        return {
            "version": self.version.number,
            "percent": self.percent,
            "started_at": self.started_at.isoformat(),
        }


class CanaryTally(models.Model):
    """The runs of one of a canary's two versions, for some of one caller's users, that took about equally long."""

    # Counts arrive a moment late, by when a restore may have removed their canary.
    canary = models.ForeignKey(
        Canary, models.CASCADE, db_constraint=False, db_index=False, related_name="tallies"
    )
    is_new = models.BooleanField()
    caller = models.CharField(max_length=128)
    user_group = models.SmallIntegerField()  # Users are hashed into a few groups, which bounds the rows.
    band = models.SmallIntegerField()  # This is an index into the latency `BANDS`.
    calls = models.BigIntegerField()
    failures = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["canary", "is_new", "caller", "user_group", "band"], name="canary_tally_per_group"
            )
        ]

    def __str__(self) -> str:
        return f"{self.failures} of {self.calls} failed"
