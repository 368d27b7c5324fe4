"""Prometheus metrics, summed over the processes of one server. Elsewhere, as in a command, nothing is counted."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from executor.core.config import config

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_PREFIX = "toolcrib-metrics-"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)
_COUNTERS = {
    "calls": ("Calls that have ended.", "tool", "door", "outcome"),
    "cache_lookups": ("Calls to a tool with a cache.", "result"),
    "limit_refusals": ("Requests that a limit turned away.", "limit"),
    "unauthenticated": ("Requests with a wrong or missing key.",),
    "sandbox_starts": ("Sandbox workers started.",),
}
_GAUGES = {
    "requests_in_progress": ("Requests that are being answered.", "livesum"),
    "sandbox_workers": ("Sandbox workers.", "livesum", "state"),
    "sandbox_waiting": ("Calls that wait for a sandbox worker.", "livesum"),
    "long_calls_running": ("Long calls that run here.", "livesum"),
    "long_calls_queued": ("Long calls that wait for any server or worker.", "livemostrecent"),
    "redis_down": ("1 while calls go on without Redis.", "livemax"),
}
_instruments: dict[str, Any] = {}


@contextlib.contextmanager
def shared_folder() -> Iterator[None]:
    """Enter before the fork, and before anything imports prometheus_client."""
    # In memory, because writing to a mapped file on a full disk kills the process.
    home = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    for other in home.glob(f"{_PREFIX}*"):  # A server that was killed has left its own behind, unlocked.
        with contextlib.suppress(OSError), _locked(other):
            if other.stat().st_mtime < time.time() - 60:
                shutil.rmtree(other)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
    os.environ[_FOLDER] = str(folder)
    (folder / "tools").mkdir()
    try:
        with _locked(folder):
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def start() -> None:
    from prometheus_client import Counter, Gauge, Histogram

    for name, (meaning, *labels) in _COUNTERS.items():
        _instruments[name] = Counter(f"toolcrib_{name}", meaning, labels, registry=None)
    for name, (meaning, mode, *labels) in _GAUGES.items():
        _instruments[name] = Gauge(f"toolcrib_{name}", meaning, labels, registry=None, multiprocess_mode=mode)  # type: ignore[arg-type]
    _instruments["duration"] = Histogram(
        "toolcrib_call_duration_seconds", "How long calls took.", ["tool"], registry=None, buckets=_SECONDS
    )
    for result in ("hit", "miss"):  # From zero, or Prometheus would miss the first of each.
        _series("cache_lookups", result)
    for limit in ("rate", "quota", "overload"):
        _series("limit_refusals", limit)


@functools.cache
def _series(name: str, *labels: str) -> Any:
    return _instruments[name].labels(*labels) if labels else _instruments[name]


def count(name: str, *labels: str) -> None:
    if _instruments:
        _series(name, *labels).inc()


def gauge(name: str, value: float, *labels: str) -> None:
    if _instruments:
        _series(name, *labels).set(value)


def count_call(tool: str | None, door: str, outcome: str, seconds: float) -> None:
    if _instruments:
        label = _label_for(tool) if tool else "(unknown)"
        _series("calls", label, door, outcome).inc()
        _series("duration", label).observe(seconds)


@functools.lru_cache(maxsize=16384)
def _label_for(tool: str) -> str:
    """The first tools to be called get labels of their own. A file for each lets the processes agree on which."""
    claim = Path(os.environ[_FOLDER], "tools", tool)
    with contextlib.suppress(OSError):
        if claim.exists() or len(os.listdir(claim.parent)) < config.metrics_tools:
            claim.touch()
            return tool
    return "(other)"


def exposition() -> bytes:
    from prometheus_client import CollectorRegistry, generate_latest, multiprocess

    for process in {
        int(file.stem.rpartition("_")[2]) for file in Path(os.environ[_FOLDER]).glob("gauge_live*")
    }:
        try:
            os.kill(process, 0)
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                multiprocess.mark_process_dead(process)  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
