"""Calls per second to the bare MCP server's `add` through Toolcrib, beside calls straight to it."""

import contextlib

from benchmarks.calls import mcp_targets
from benchmarks.load import alternate, parse_options, serving
from benchmarks.site import BARE, POLICY, Site


def main() -> None:
    options = parse_options(__doc__)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        bare = stack.enter_context(serving(BARE))
        site.put("/connections/bare", {"kind": "mcp", "url": f"{bare.url}/mcp", "allow_private": True})
        # It is imported as a write, as by default, so each call is recorded both before and after it runs.
        site.api.post("/connections/bare/import", json={"publish": True}).raise_for_status()
        site.api.patch("/tools/add", json=POLICY).raise_for_status()
        direct = mcp_targets("Direct", bare.url, {})[0]
        through = mcp_targets("Through Toolcrib", site.url, site.app_headers)[0]
        measured = alternate([direct, through], 32, options.rounds, options.seconds)
        print(f"{'':30}{'calls/s at 32':>16}{'p99 ms':>9}")
        for name, result in measured.items():
            ratio = result.per_second / measured[direct.name].per_second
            print(f"{name:30}{result.per_second:9.0f}{ratio:6.2f}x{result.p99_ms:9.1f}")


if __name__ == "__main__":
    main()
