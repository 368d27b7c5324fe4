"""Decides whether a new version fails clearly more often than the old, however often it is asked.

This is a mixture likelihood-ratio test. The likelihood of each version's counts is averaged over all failure rates,
and their product is divided by the best likelihood under "the new one fails no more often". If that is true, the
ratio never exceeds a martingale that starts at 1. By Ville's inequality, the chance that it ever reaches
`THRESHOLD` is then at most 1 / `THRESHOLD`.

Many good calls would hide a fault that begins late, so the test is also made on a window of the latest calls.
"""

import math
from dataclasses import dataclass

THRESHOLD = 1000
MIN_FAILURES = 5
MIN_RATIO = 1.5  # With enough calls any difference is significant, though it may not matter.
MIN_OLD_CALLS = 30  # Until the old version has this many, its calls from before the canary count too.
MAX_EARLIER_CALLS = 200
# Without any one caller, this many calls of the others are enough to object, and this much evidence to agree.
MIN_OTHER_CALLS = 5
CONFIRMING_THRESHOLD = 10
WINDOW_CALLS = 200  # A new window begins once the new version has had this many calls in the present one.


@dataclass(frozen=True)
class Counts:
    calls: float = 0
    failures: float = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.calls + other.calls, self.failures + other.failures)

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(self.calls - other.calls, self.failures - other.failures)

    @property
    def rate(self) -> float:
        return self.failures / self.calls if self.calls else 0


def assumed_rate(earlier: Counts) -> float:
    """The old version's failure rate before the canary. It is 10% without any calls, and nears the observed one."""
    return (earlier.failures + 1) / (earlier.calls + 10)


def fails_clearly_more(new: Counts, old: Counts, earlier: Counts, window: int = 0) -> bool:
    """`window` is the number of the window that the counts are from, or 0 if they are of all calls."""
    # The sum of 1 / (n * (n + 1)) is 1, so all windows together risk one more chance in `THRESHOLD`.
    threshold = THRESHOLD * max(1, window * (window + 1))
    return new.failures >= MIN_FAILURES and _reaches(threshold, new, old, earlier)


def others_object(new: Counts, old: Counts, earlier: Counts) -> bool:
    """Given the counts without one caller, whether the rest have tried the new version and do not find it worse."""
    return new.calls >= MIN_OTHER_CALLS and not _reaches(CONFIRMING_THRESHOLD, new, old, earlier)


def _reaches(threshold: float, new: Counts, old: Counts, earlier: Counts) -> bool:
    # Earlier calls must not outvote the few present ones if those fail too, as when a shared upstream is down.
    if old.calls < MIN_OLD_CALLS and old.rate < new.rate / 2:
        added = max(MIN_OLD_CALLS - old.calls, earlier.calls)
        old += Counts(added, added * assumed_rate(earlier))
    if not new.failures or new.rate < MIN_RATIO * old.rate:
        return False
    return _log_mixture(new) + _log_mixture(old) - _log_best(new + old) >= math.log(threshold)


def _log_mixture(counts: Counts) -> float:
    """The likelihood averaged over Jeffreys' prior, Beta(1/2, 1/2)."""
    successes = counts.calls - counts.failures
    log_beta = (
        math.lgamma(counts.failures + 0.5) + math.lgamma(successes + 0.5) - math.lgamma(counts.calls + 1)
    )
    return log_beta - math.log(math.pi)


def _log_best(counts: Counts) -> float:
    parts = (counts.failures, counts.calls - counts.failures)
    return sum(part * math.log(part / counts.calls) for part in parts if part > 0)
