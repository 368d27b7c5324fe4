"""Calls per second through Toolcrib with every check on, beside a bare MCP server with none.

Set TOOLCRIB_DATABASE_URL (an empty database) and TOOLCRIB_REDIS_URL to measure on those.
"""

import contextlib

from benchmarks.load import Target, alternate, parse_options, serving
from benchmarks.site import ADD, ARGUMENTS, BARE, POLICY, Site

COUNT_RECORDS = "from registry.models import CallRecord as R; print(R.objects.filter(outcome='ok').count())"


def mcp_targets(name: str, url: str, headers: dict[str, str], tool: str = "add") -> list[Target]:
    """Returns one target for the stateless revision of MCP, and one for a revision with a handshake."""
    call = {"name": tool, "arguments": ARGUMENTS}
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = headers | {
        "Accept": "application/json, text/event-stream",
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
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


def _cell(value: float, baseline: float, *, decimals: int) -> str:
    return f"{value:9.{decimals}f}{value / baseline:6.2f}x"


def main() -> None:
    options = parse_options(__doc__)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.put("/tools/add", ADD | POLICY)
        site.add_http_tool("relay", "/add")
        bare = stack.enter_context(serving(BARE))
        baselines = mcp_targets("Bare MCP", bare.url, {})
        ours = mcp_targets("Toolcrib MCP", site.url, site.app_headers)
        ours.append(site.rest("Toolcrib REST", "add"))
        ours.append(mcp_targets("HTTP tool, MCP", site.url, site.app_headers, "relay")[0])
        concurrent = alternate(baselines + ours, 32, options.rounds, options.seconds)
        serial = alternate(baselines + ours, 1, options.rounds, 1)
        best = max((target.name for target in baselines), key=lambda name: concurrent[name].per_second)
        print(f"{'':26}{'calls/s at 32':>16}{'p99 ms at 32':>16}{'p50 ms at 1':>16}")
        for name in concurrent:
            rate = _cell(concurrent[name].per_second, concurrent[best].per_second, decimals=0)
            p99 = _cell(concurrent[name].p99_ms, concurrent[best].p99_ms, decimals=1)
            p50 = _cell(serial[name].p50_ms, serial[best].p50_ms, decimals=2)
            print(f"{name:26}{rate}{p99}{p50}")
        print("Medians of alternating rounds. Ratios are to the bare server's faster protocol revision.")
        answered = sum(concurrent[target.name].calls + serial[target.name].calls for target in ours)
        recorded = int(site.command("shell", "-v0", "-c", COUNT_RECORDS))
        print(f"{answered:,} calls measured; {recorded:,} records, with the warm-up's.")
        if recorded < answered:
            raise SystemExit("Some calls have no record.")


if __name__ == "__main__":
    main()
