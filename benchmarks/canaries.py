"""Simulates canaries, for how often the automatic rollback is wrong and how many calls it needs.

    python -m benchmarks.canaries

The test is asked after every failure, which is more often than a server asks it.
"""

import random
import statistics
from typing import NamedTuple

from administration.publishing.sequential_test import (
    MAX_EARLIER_CALLS,
    WINDOW_CALLS,
    Counts,
    fails_clearly_more,
)

RUNS = 1000
CALLS = 5000
LATE_RUNS = 100
GOOD_CALLS = 20_100  # The fault begins in the middle of a window.


class Scenario(NamedTuple):
    percent: int
    old_rate: float
    new_rate: float
    earlier_calls: int = MAX_EARLIER_CALLS  # The old version had this many before the canary.
    good_calls: int = 0  # For this many of its calls, the canary fails only as often as the old version.


def calls_until_rollback(scenario: Scenario, calls: int, chance: random.Random) -> int | None:
    """Returns the canary's calls since its good ones, or None if it lasted through `calls` more to both versions."""
    earlier_failures = sum(chance.random() < scenario.old_rate for _ in range(scenario.earlier_calls))
    earlier = Counts(scenario.earlier_calls, earlier_failures)
    new_calls = new_failures = old_calls = old_failures = window = 0
    new_before = old_before = Counts()
    for _ in range(scenario.good_calls * 100 // scenario.percent + calls):
        if chance.random() * 100 >= scenario.percent:
            old_calls += 1
            old_failures += chance.random() < scenario.old_rate
            continue
        new_calls += 1
        if chance.random() < (scenario.new_rate if new_calls > scenario.good_calls else scenario.old_rate):
            new_failures += 1
            new, old = Counts(new_calls, new_failures), Counts(old_calls, old_failures)
            if fails_clearly_more(new, old, earlier) or fails_clearly_more(
                new - new_before, old - old_before, earlier, window
            ):
                return new_calls - scenario.good_calls
        if new_calls % WINDOW_CALLS == 0:
            window += 1
            new_before, old_before = Counts(new_calls, new_failures), Counts(old_calls, old_failures)
    return None


def simulate(scenario: Scenario, runs: int = RUNS, calls: int = CALLS) -> list[int]:
    """Returns the delay of each run that was rolled back."""
    chance = random.Random(repr(scenario))
    delays = (calls_until_rollback(scenario, calls, chance) for _ in range(runs))
    return [delay for delay in delays if delay is not None]


def main() -> None:
    equal = [Scenario(percent, rate, rate) for percent in (10, 50, 100) for rate in (0.01, 0.1, 0.4)]
    worse = [Scenario(percent, 0.01, rate) for percent in (10, 100) for rate in (1, 0.5, 0.2, 0.05)]
    unknown = [Scenario(100, old, new, earlier_calls=0) for old, new in ((0.1, 0.1), (0.4, 0.4), (0, 1))]
    print(
        "| Share | Old fails | New fails | Earlier calls | Rolled back | Canary's calls until then, median |"
    )
    print("|---|---|---|---|---|---|")
    for scenario in equal + worse + unknown:
        delays = simulate(scenario)
        delay = f"{statistics.median(delays):.0f}" if delays else ""
        print(
            f"| {scenario.percent}% | {scenario.old_rate:.0%} | {scenario.new_rate:.0%} | {scenario.earlier_calls} "
            f"| {len(delays):,} of {RUNS:,} | {delay} |"
        )
    print("\n| Share | Good calls first | New then fails | Rolled back | Canary's calls since then, median |")
    print("|---|---|---|---|---|")
    for percent, rate in ((10, 1), (10, 0.5), (100, 1), (100, 0.5)):
        delays = simulate(Scenario(percent, 0.01, rate, good_calls=GOOD_CALLS), runs=LATE_RUNS)
        print(
            f"| {percent}% | {GOOD_CALLS:,} | {rate:.0%} | {len(delays)} of {LATE_RUNS} "
            f"| {statistics.median(delays):.0f} |"
        )


if __name__ == "__main__":
    main()
