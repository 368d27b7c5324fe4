"""Remembers when this process last failed to write an audit record, so that it can report itself as not ready."""

import time

_lost_at = float("-inf")


def note_lost_record() -> None:
    global _lost_at
    _lost_at = time.monotonic()


def seconds_since_lost_record() -> float:
    """Return infinity if no record was ever lost."""
    return time.monotonic() - _lost_at
