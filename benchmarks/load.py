"""Starting servers, and loading them with wrk."""

import argparse
import contextlib
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

# Toolcrib seals its records each second, which must not slow the next target down.
_SETTLING_SECONDS = 1.1


@dataclass
class Target:
    name: str
    url: str
    body: dict[str, Any]
    expected: str  # Every correct reply contains this text.
    headers: dict[str, str] = field(default_factory=dict)
    tools: int = 1  # NUMBER in the URL, headers and body is replaced by a random number from 1 to this.
    users: int = 0  # Each request names one of this many users.
    skew: float = 0  # At 0 tools and users are drawn evenly, and at 1 by Zipf's law.


class Round(NamedTuple):
    calls: int
    per_second: float
    p50_ms: float
    p99_ms: float


def parse_options(description: str | None) -> argparse.Namespace:
    """Reads the command line. Rounds are short, so that a slow spell of the machine reaches every target."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=3)
    return parser.parse_args()


def load(target: Target, seconds: int, connections: int) -> Round:
    """Runs wrk against a target once, and exits if any reply is wrong."""
    headers = {"Content-Type": "application/json"} | target.headers
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    command += ["-s", str(Path(__file__).with_name("check_replies.lua")), target.url]
    command += [
        "--",
        json.dumps(target.body),
        target.expected,
        *map(str, (target.tools, target.users, target.skew)),
    ]
    if not shutil.which("wrk"):
        raise SystemExit("The benchmarks need wrk. On Debian: apt-get install wrk")
    output = subprocess.check_output(command, text=True)
    figures = json.loads(output.splitlines()[-1])
    if figures["failed"] or not figures["calls"]:
        raise SystemExit(f"{target.name}: {figures['failed']} of {figures['calls']} replies were wrong.")
    return Round(
        figures["calls"], figures["calls"] / figures["seconds"], figures["p50_ms"], figures["p99_ms"]
    )


def alternate(
    targets: list[Target], connections: int = 32, rounds: int = 5, seconds: int = 4
) -> dict[str, Round]:
    """Loads the targets in turn, so that noise affects them alike. Returns each one's total calls and medians."""
    for target in targets:
        load(target, 2, connections)  # This round only warms the server up.
    results: dict[str, list[Round]] = {target.name: [] for target in targets}
    for _ in range(rounds):
        for target in targets:
            time.sleep(_SETTLING_SECONDS)
            results[target.name].append(load(target, seconds, connections))
    return {name: _summarize(measured) for name, measured in results.items()}


def _summarize(rounds: list[Round]) -> Round:
    return Round(
        calls=sum(result.calls for result in rounds),
        per_second=statistics.median(result.per_second for result in rounds),
        p50_ms=statistics.median(result.p50_ms for result in rounds),
        p99_ms=statistics.median(result.p99_ms for result in rounds),
    )


def milliseconds(request: Callable[[], httpx2.Response]) -> float:
    """Sends a request and returns how long it took."""
    began = time.perf_counter()
    request().raise_for_status()
    return (time.perf_counter() - began) * 1000


class Server(NamedTuple):
    url: str
    process_id: int
    seconds_to_ready: float


@contextlib.contextmanager
def serving(command: list[str], environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Runs a server's command with a free --port added, and stops it afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    began = time.monotonic()
    with (
        tempfile.TemporaryFile("w+", dir="/var/tmp") as log,
        subprocess.Popen([*command, "--port", str(port)], env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_ready(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise SystemExit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.02)
            seconds = time.monotonic() - began
            time.sleep(3)  # A connection made before every process listens would stay with the first.
            yield Server(url, server.pid, seconds)
        finally:
            server.terminate()


def _is_ready(port: int) -> bool:
    """A server that has no /readyz is ready once it answers."""
    with contextlib.suppress(OSError), contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status != 503
    return False
