"""Slow tools, edits, a restart, and memory. Name some to run only those."""

import contextlib
import functools
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.load import load, milliseconds, serving
from benchmarks.memory import megabytes
from benchmarks.site import ADD, ARGUMENTS, POLICY, SERVE, Site, variant_of_add


def _memory_now_and_later(site: Site) -> str:
    at_once = megabytes(site.server.process_id)
    time.sleep(10)
    return f"Then {at_once:.0f} MB, and {megabytes(site.server.process_id):.0f} MB ten seconds later."


def slow_tool(site: Site) -> None:
    site.add_http_tool("slow", "/slow")
    load(site.rest("slow", "slow"), 3, 256)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(load, site.rest("slow", "slow"), 15, 256)
        quick = load(site.rest("add", "add"), 15, 1)
    print(f"256 connections to a 0.5 s tool: {slow.result().per_second:.0f} calls a second. ", end="")
    print(f"Meanwhile add: p50 {quick.p50_ms:.1f} ms, p99 {quick.p99_ms:.1f} ms. ", end="")
    print(_memory_now_and_later(site))


def edits(site: Site) -> None:
    call = functools.partial(
        site.api.post, "/tools/add/invoke", json={"arguments": ARGUMENTS}, headers=site.app_headers
    )
    times = []
    for number in range(50):
        site.put("/tools/add", variant_of_add(number) | POLICY)
        times.append(milliseconds(call))
    print(
        f"The first call after an edit: median {statistics.median(times):.1f} ms, slowest {max(times):.1f} ms."
    )


def start(site: Site) -> None:
    times = []
    for _ in range(5):
        with serving(SERVE, site.environment) as server:
            times.append(server.seconds_to_ready)
    print(
        f"From a later start to /readyz: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s."
    )


def memory(site: Site) -> None:
    calls = 0
    readings = []
    for checkpoint in (10_000, 60_000, 110_000):
        while calls < checkpoint:
            calls += load(site.rest("add", "add"), 2, 32).calls
        readings.append(f"{megabytes(site.server.process_id):.0f} MB after {calls:,} calls")
    print(f"PSS of all processes: {', '.join(readings)}.")


def main() -> None:
    measures: list[Callable[[Site], None]] = [slow_tool, edits, start, memory]
    by_name = {measure.__name__: measure for measure in measures}
    if not by_name.keys() >= set(sys.argv[1:]):
        raise SystemExit(f"Choose among: {' '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        with contextlib.ExitStack() as stack:
            site = Site(stack)
            site.put("/tools/add", ADD | POLICY)
            by_name[name](site)


if __name__ == "__main__":
    main()
