"""The time of a small pandas group-by over REST, on a warm worker and on a new one, beside a tool without packages."""

import argparse
import contextlib
import statistics
import time
import uuid
from typing import Any

from benchmarks.site import ADD, ARGUMENTS, Site

MOST_WARM_MS = 15
MOST_NEW_MS = 40
_GROUP_BY = """
import pandas as pd

def totals(rows: list[dict]):
    return pd.DataFrame(rows).groupby("region")["amount"].sum()
"""
_ROWS = [{"region": f"r{number % 4}", "amount": number} for number in range(100)]
_TOTALS = {"r0": 1200, "r1": 1225, "r2": 1250, "r3": 1275}


def milliseconds(site: Site, tool: str, body: dict[str, Any], expected: Any) -> float:
    began = time.perf_counter()
    answer = site.api.post(f"/tools/{tool}/invoke", json=body)
    seconds = time.perf_counter() - began
    if answer.json().get("result") != expected:
        raise SystemExit(f"{tool} answered {answer.text}")
    return seconds * 1000


def medians(
    site: Site, tool: str, arguments: dict[str, Any], expected: Any, calls: int
) -> tuple[float, float]:
    """Returns the times on a warm worker and on a new one. A worker serves one user, so a new user gets a new one."""
    body = {"arguments": arguments}
    warm = [milliseconds(site, tool, body, expected) for _ in range(calls)]
    new = [milliseconds(site, tool, body | {"user_id": uuid.uuid4().hex}, expected) for _ in range(calls)]
    return statistics.median(warm), statistics.median(new)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=50)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.put("/tools/add", ADD)
        before = medians(site, "add", ARGUMENTS, 5, options.calls)
        site.put("/environments/data", {"packages": ["pandas"]})
        while site.api.get("/environments/data").json()["status"] == "building":
            time.sleep(0.2)
        site.put("/tools/totals", {"kind": "python", "spec": {"code": _GROUP_BY, "environment": "data"}})
        warm, new = medians(site, "totals", {"rows": _ROWS}, _TOTALS, options.calls)
        after = medians(site, "add", ARGUMENTS, 5, options.calls)
    print(f"{'Median ms':36}{'warm worker':>12}{'new worker':>12}")
    for name, times in (
        ("A group-by of 100 rows", (warm, new)),
        ("No packages, before the environment", before),
        ("No packages, beside the environment", after),
    ):
        print(f"{name:36}{times[0]:12.1f}{times[1]:12.1f}")
    if warm > MOST_WARM_MS or new > MOST_NEW_MS:
        raise SystemExit(
            f"A group-by must take under {MOST_WARM_MS} ms when warm, and {MOST_NEW_MS} ms when new."
        )


if __name__ == "__main__":
    main()
