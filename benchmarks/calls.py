"""Calls per second through Toolcrib with every check on, beside a bare MCP server with none.

Set TOOLCRIB_DATABASE_URL (an empty database) and TOOLCRIB_REDIS_URL to measure on those.
"""

import argparse
import contextlib
import shutil
import statistics

from benchmarks.load import Round, Target, load, serving
from benchmarks.site import ADD, POLICY, UVICORN, Site

ARGUMENTS = {"a": 2, "b": 3}
COUNT_RECORDS = "from registry.models import CallRecord as R; print(R.objects.filter(outcome='ok').count())"


def mcp_targets(name: str, url: str, headers: dict[str, str]) -> list[Target]:
    """One for each era of the protocol."""
    call = {"name": "add", "arguments": ARGUMENTS}
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = headers | {
        "Accept": "application/json, text/event-stream",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "add",
    }
    return [
        Target(
            f"{name} {revision}",
            f"{url}/mcp",
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            '"text":"5"',
            headers | {"MCP-Protocol-Version": revision},
        )
        for revision, params in (("2026-07-28", call | {"_meta": meta}), ("2025-11-25", call))
    ]


def toolcrib_targets(stack: contextlib.ExitStack, site: Site) -> list[Target]:
    site.put("/tools/add", ADD | POLICY)
    upstream = stack.enter_context(serving([*UVICORN, "benchmarks.trivial_upstream:application"]))
    site.put("/connections/upstream", {"kind": "http", "url": upstream, "allow_private": True})
    relay = {
        "kind": "http",
        "description": "Ask upstream.",
        "spec": {"connection": "upstream", "path": "/add"},
    }
    site.put("/tools/relay", relay | POLICY)
    return mcp_targets("Toolcrib MCP", site.url, site.app) + [
        Target(
            name, f"{site.url}/api/v1/tools/{tool}/invoke", {"arguments": ARGUMENTS}, '"result":5,', site.app
        )
        for name, tool in (("Toolcrib REST", "add"), ("Toolcrib REST, HTTP tool", "relay"))
    ]


def report(rounds: dict[str, list[Round]], yardsticks: list[Target]) -> None:
    rates = {name: statistics.median(each.per_second for each in done) for name, done in rounds.items()}
    best = max(rates[target.name] for target in yardsticks)
    print(f"{'':28}{'calls/s':>9}{'range':>14}{'ratio':>7}{'p50 ms':>8}{'p99 ms':>8}")
    for name, done in rounds.items():
        _, per_second, p50, p99 = zip(*done, strict=True)
        spread = f"{min(per_second):.0f}-{max(per_second):.0f}"
        latencies = f"{statistics.median(p50):8.1f}{statistics.median(p99):8.1f}"
        print(f"{name:28}{rates[name]:9.0f}{spread:>14}{rates[name] / best:7.2f}{latencies}")
    print("Medians of alternating rounds. Ratios are to the bare server's faster protocol revision.")
    print(
        f"HTTP tool against sandboxed add: {rates['Toolcrib REST, HTTP tool'] / rates['Toolcrib REST']:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--connections", type=int, default=32)
    options = parser.parse_args()
    if not shutil.which("wrk"):
        raise SystemExit("The benchmark needs wrk. On Debian: apt-get install wrk")

    with contextlib.ExitStack() as stack:
        site = Site(stack)
        bare = stack.enter_context(serving([*UVICORN, "benchmarks.bare_mcp:application", "--workers", "2"]))
        yardsticks, ours = mcp_targets("Bare MCP", bare, {}), toolcrib_targets(stack, site)
        rounds: dict[str, list[Round]] = {target.name: [] for target in yardsticks + ours}
        for target in yardsticks + ours:
            load(target, 2, options.connections)
        for _ in range(options.rounds):
            for target in yardsticks + ours:
                rounds[target.name].append(load(target, options.seconds, options.connections))
        report(rounds, yardsticks)

        answered = sum(each.calls for target in ours for each in rounds[target.name])
        recorded = int(site.command("shell", "-v0", "-c", COUNT_RECORDS))
        print(f"{answered:,} calls measured; {recorded:,} records, with the warm-up's.")
        if recorded < answered:
            raise SystemExit("Some calls have no record.")


if __name__ == "__main__":
    main()
