"""Calls per second over MCP with many users and many tools, beside a bare MCP server with one of each."""

import contextlib
import dataclasses

from benchmarks.calls import mcp_targets
from benchmarks.load import Target, alternate, load, parse_options, serving
from benchmarks.memory import peak_megabytes
from benchmarks.site import ADD, BARE, POLICY, Site, variant_of_add

TOOLS = 200
USERS = 1000


def _target(site: Site, name: str, tool: str, tools: int = 1, users: int = 0, skew: float = 0) -> Target:
    newest = mcp_targets(name, site.url, site.app_headers, tool)[0]
    return dataclasses.replace(newest, name=name, tools=tools, users=users, skew=skew)


def main() -> None:
    options = parse_options(__doc__)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.put("/tools/add", ADD | POLICY)
        site.put("/tools/shared", ADD | POLICY | {"isolation": "tool"})
        for number in range(1, TOOLS + 1):
            site.put(f"/tools/add_{number}", variant_of_add(number) | POLICY)
        baseline = mcp_targets("Bare MCP", stack.enter_context(serving(BARE)).url, {})[0]
        even = _target(site, f"{TOOLS} tools, {USERS:,} users", "add_NUMBER", TOOLS, USERS)
        targets = [
            baseline,
            _target(site, f"One tool, {USERS:,} users", "add", users=USERS),
            _target(site, f"One tool, {USERS:,} users, isolation: tool", "shared", users=USERS),
            even,
            _target(site, f"{even.name}, skewed", "add_NUMBER", TOOLS, USERS, skew=1),
        ]
        load(even, 10, 32)  # Each process has to load and compile each tool once.
        measured = alternate(targets, 32, options.rounds, options.seconds)
        print(f"{'':40}{'calls/s at 32':>16}{'p99 ms':>9}")
        for name, result in measured.items():
            ratio = result.per_second / measured[baseline.name].per_second
            print(f"{name:40}{result.per_second:9.0f}{ratio:6.2f}x{result.p99_ms:9.1f}")
        print(f"Peak PSS with {even.name}: {peak_megabytes(site.server.process_id, even):.0f} MB")


if __name__ == "__main__":
    main()
