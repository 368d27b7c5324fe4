"""The time and the tokens of one task of 100 calls, done by separate calls and by a program.

It fails if the program is slower. Tokens are estimated as on a toolset's page: one for every 4 bytes of the tools'
declarations, of each call's name and arguments, and of each result's text, as MCP gives them. No model is run, and
the prompt, the final answer and a provider's own framing are left out.
"""

import argparse
import contextlib
import http.client
import json
import statistics
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from benchmarks.site import POLICY, Site

CALLS = 100
BYTES_PER_TOKEN = 4
GET_ORDER = '''def get_order(id: int):
    """Return one order, with its customer, its status and its total in cents."""
    return {"id": id, "customer": f"customer-{id % 7}", "status": "shipped", "currency": "EUR", "cents": id * 25}
'''
ORDER = {
    "type": "object",
    "properties": {key: {"type": "integer"} for key in ("id", "cents")}
    | {key: {"type": "string"} for key in ("customer", "status", "currency")},
}
PROGRAM = f'sum(tools.get_order(id=n)["cents"] for n in range({CALLS}))'
TOTAL = sum(n * 25 for n in range(CALLS))


class App:
    """One kept-alive connection, with the standard library's client, which adds the least time of its own."""

    def __init__(self, site: Site) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(site.url).netloc)
        self.headers = site.app_headers

    def post(self, path: str, body: dict[str, Any]) -> Any:
        self.connection.request("POST", path, json.dumps(body).encode(), self.headers)
        return json.load(self.connection.getresponse())["result"]

    def separately(self) -> int:
        path = "/api/v1/tools/get_order/invoke"
        return sum(self.post(path, {"arguments": {"id": n}})["cents"] for n in range(CALLS))

    def by_program(self) -> int:
        return int(self.post("/api/v1/code", {"code": PROGRAM}))

    def mcp(self, path: str, method: str, params: dict[str, Any]) -> Any:
        return self.post(path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def tokens(self, path: str, turns: list[list[dict[str, Any]]]) -> tuple[int, int]:
        """Returns the size of the final context, and the sum of what the model reads and writes in all turns."""
        tools = self.mcp(path, "tools/list", {})["tools"]
        context = sum(_size([tool["name"], tool["description"], tool["inputSchema"]]) for tool in tools)
        total = 0
        for calls in turns:
            context += sum(map(_size, calls))
            total += context
            for call in calls:
                result = self.mcp(path, "tools/call", call)
                assert not result["isError"], result
                context += len(result["content"][0]["text"].encode())
        return context // BYTES_PER_TOKEN, (total + context) // BYTES_PER_TOKEN


def _size(value: Any) -> int:
    return len(json.dumps(value, separators=(",", ":")).encode())


def _milliseconds(task: Callable[[], int]) -> float:
    began = time.perf_counter()
    assert task() == TOTAL
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        site.put("/roles/bench", {"permissions": ["run_code"]})
        site.put(
            "/tools/get_order", {"kind": "python", "spec": {"code": GET_ORDER}, "returns": ORDER} | POLICY
        )
        app = App(site)
        tasks = (app.separately, app.by_program)
        _, *rounds = [[_milliseconds(task) for task in tasks] for _ in range(options.rounds + 1)]
        separate, program = map(statistics.median, zip(*rounds, strict=True))
        print(f"{CALLS} calls one by one over REST: {separate:.0f} ms. As a program: {program:.0f} ms.")

        calls = [{"name": "get_order", "arguments": {"id": n}} for n in range(CALLS)]
        search = {"name": "search_tools", "arguments": {"query": "order"}}
        run = {"name": "run_code", "arguments": {"code": PROGRAM}}
        print(f"{'Estimated tokens':32}{'final context':>16}{'all turns':>12}")
        for name, (context, total) in {
            "One call in each turn": app.tokens("/mcp", [[call] for call in calls]),
            "All calls in one turn": app.tokens("/mcp", [calls]),
            "A search and a program": app.tokens("/mcp?mode=code", [[search], [run]]),
        }.items():
            print(f"{name:32}{context:16,}{total:12,}")
    if program > separate:
        raise SystemExit("The program is slower than the separate calls.")


if __name__ == "__main__":
    main()
