"""Takes personal data out of values, by path and by pattern. `pipeline.redaction` decides when, and for whom."""
