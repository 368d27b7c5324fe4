from django.db import models

# The upper ends of the latency bands, in milliseconds. Part of the stored format.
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

    class Meta:
        constraints = [models.UniqueConstraint(fields=["span", "subject", "start"], name="tally_per_period")]

    def __str__(self) -> str:
        return f"{self.calls} calls"


for _column in BAND_COLUMNS:
    Tally.add_to_class(_column, models.BigIntegerField())
