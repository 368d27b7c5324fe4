"""Counts of calls over time, for the traffic charts."""

from django.db import models

# The upper ends of the latency bands, in milliseconds. Each has a column in `Tally`.
BANDS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 2000, 5000, 10_000, 30_000, 3_600_000)
BAND_COLUMNS = tuple(f"within_{bound}" for bound in BANDS)
ALL_TOOLS = 0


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
