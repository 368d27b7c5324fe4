"""Listing 1,000 tools over MCP beside the bare server, and searching 10,000."""

import contextlib
import os
import statistics
from collections.abc import Callable

import httpx2

from benchmarks.calls import mcp_targets
from benchmarks.load import milliseconds, serving
from benchmarks.seed import words
from benchmarks.site import ADD, BARE, POLICY, Site


def report(name: str, times: list[float]) -> None:
    median = statistics.median(times[1:])
    p95 = statistics.quantiles(times[1:], n=20)[-1]
    print(f"{name:32} median {median:6.1f} ms, p95 {p95:6.1f} ms, the first time {times[0]:7.1f} ms")


def list_tools_request(
    client: httpx2.Client, url: str, headers: dict[str, str]
) -> Callable[[], httpx2.Response]:
    target = mcp_targets("", url, headers)[0]
    body = target.body | {"method": "tools/list", "params": {"_meta": target.body["params"]["_meta"]}}
    return lambda: client.post(target.url, json=body, headers=target.headers | {"Mcp-Method": "tools/list"})


def main() -> None:
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        client = stack.enter_context(httpx2.Client(trust_env=False, timeout=120))
        bare = stack.enter_context(serving(BARE, os.environ | {"MORE_TOOLS": "999"}))
        site.put("/tools/add", ADD | POLICY)
        site.seed("tools", 1000)
        requests = {
            "Bare MCP": list_tools_request(client, bare.url, {}),
            "Toolcrib": list_tools_request(client, site.url, site.app_headers),
        }
        rounds = [[milliseconds(request) for request in requests.values()] for _ in range(50)]
        for (name, request), times in zip(requests.items(), zip(*rounds, strict=True), strict=True):
            report(f"{name}, list {len(request().json()['result']['tools']):,} tools", list(times))

        def search() -> httpx2.Response:
            query = {"q": " ".join(words(12)), "limit": "5"}
            return client.get(f"{site.url}/api/v1/tools", params=query, headers=site.app_headers)

        site.seed("tools", 10_000)
        report("Search 10,000 tools", [milliseconds(search) for _ in range(200)])
        site.put("/roles/another", {})
        print(f"The first search after a change: {milliseconds(search):.1f} ms")


if __name__ == "__main__":
    main()
