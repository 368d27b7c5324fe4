"""Starting servers, and loading them with wrk."""

import contextlib
import json
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


@dataclass
class Target:
    name: str
    url: str
    body: dict[str, Any]
    expected: str  # Text that every right reply holds.
    headers: dict[str, str] = field(default_factory=dict)


class Round(NamedTuple):
    calls: int
    per_second: float
    p50_ms: float
    p99_ms: float


def load(target: Target, seconds: int, connections: int) -> Round:
    headers = {"Content-Type": "application/json"} | target.headers
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    command += ["-s", str(Path(__file__).with_name("checked.lua")), target.url]
    output = subprocess.check_output([*command, "--", json.dumps(target.body), target.expected], text=True)
    figures = json.loads(output.splitlines()[-1])
    if figures["failed"] or not figures["calls"]:
        raise SystemExit(f"{target.name}: {figures['failed']} of {figures['calls']} replies were wrong.")
    return Round(
        figures["calls"], figures["calls"] / figures["seconds"], figures["p50_ms"], figures["p99_ms"]
    )


def alternate(
    targets: list[Target], connections: int = 32, rounds: int = 5, seconds: int = 4
) -> dict[str, Round]:
    """For each target, its calls in all, and the medians of its rounds."""
    for target in targets:
        load(target, 2, connections)
    done = [[load(target, seconds, connections) for target in targets] for _ in range(rounds)]
    found = {}
    for target, own in zip(targets, zip(*done, strict=True), strict=True):
        calls, *figures = zip(*own, strict=True)
        found[target.name] = Round(sum(calls), *map(statistics.median, figures))
    return found


@contextlib.contextmanager
def serving(command: list[str], environment: Mapping[str, str] | None = None) -> Iterator[str]:
    """Runs a command with --port added, and yields its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [*command, "--port", str(port)], env=environment, stdout=subprocess.DEVNULL
    ) as server:
        try:
            while not _accepts(port):
                if server.poll() is not None:
                    raise SystemExit(f"{' '.join(command)} did not start.")
                time.sleep(0.1)
            time.sleep(3)  # A connection made before every process listens would stay with the first.
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _accepts(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
