"""Prometheus metrics, summed over the processes of one server. Nothing is counted until `start` is called."""

import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from executor.core.config import config

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_FOLDER_PREFIX = "toolcrib-metrics-"
_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)


class _Counter(NamedTuple):
    description: str
    labels: tuple[str, ...] = ()


class _Gauge(NamedTuple):
    description: str
    labels: tuple[str, ...] = ()
    # How the values of the server's processes are combined.
    mode: Literal["livesum", "livemostrecent", "livemax"] = "livesum"


_COUNTERS = {
    "calls": _Counter("Calls that have ended.", labels=("tool", "door", "outcome")),
    "cache_lookups": _Counter("Calls to a tool with a cache.", labels=("result",)),
    "limit_refusals": _Counter("Requests that a limit turned away.", labels=("limit",)),
    "unauthenticated": _Counter("Requests with a wrong or missing key."),
    "sandbox_starts": _Counter("Sandbox workers started."),
}
_GAUGES = {
    "requests_in_progress": _Gauge("Requests that are being answered."),
    "sandbox_workers": _Gauge("Sandbox workers.", labels=("state",)),
    "sandbox_waiting": _Gauge("Calls that wait for a sandbox worker."),
    "long_calls_running": _Gauge("Long calls that run here."),
    "long_calls_queued": _Gauge("Long calls that wait for any server or worker.", mode="livemostrecent"),
    "redis_down": _Gauge("1 while calls go on without Redis.", mode="livemax"),
}
_instruments: dict[str, Any] = {}


@contextlib.contextmanager
def shared_folder() -> Iterator[None]:
    """Provide the folder in which the server's processes keep their counts.

    Enter this before the fork, and before anything imports prometheus_client.
    """
    # The folder is in memory if possible, because writing to a mapped file on a full disk kills the process.
    parent = Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    # A server that was killed has left its folder behind. A live server holds a lock on its own.
    for old_folder in parent.glob(f"{_FOLDER_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(old_folder):
            if old_folder.stat().st_mtime < time.time() - 60:
                shutil.rmtree(old_folder)
    folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX, dir=parent))
    os.environ[_FOLDER_VARIABLE] = str(folder)
    (folder / "tools").mkdir()
    try:
        # Another server that is starting may hold the lock for a moment, in the loop above.
        with _locked(folder, wait=True):
            yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def start() -> None:
    from prometheus_client import Counter, Gauge, Histogram

    for name, counter in _COUNTERS.items():
        _instruments[name] = Counter(f"toolcrib_{name}", counter.description, counter.labels, registry=None)
    for name, spec in _GAUGES.items():
        _instruments[name] = Gauge(
            f"toolcrib_{name}", spec.description, spec.labels, registry=None, multiprocess_mode=spec.mode
        )
    _instruments["duration"] = Histogram(
        "toolcrib_call_duration_seconds",
        "How long calls took.",
        ["tool"],
        registry=None,
        buckets=_DURATION_BUCKETS,
    )
    # These series start at zero, because Prometheus would not see the increase that creates one.
    for result in ("hit", "miss"):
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
    """Return the tool's name, or "(other)" once too many tools have a label of their own.

    A file for each such tool lets the processes agree on which they are.
    """
    marker_file = Path(os.environ[_FOLDER_VARIABLE], "tools", tool)
    # The lock keeps another process or thread from taking the last label between the check and the claim.
    with contextlib.suppress(OSError), _locked(marker_file.parent, wait=True):
        if marker_file.exists() or len(os.listdir(marker_file.parent)) < config.metrics_tools:
            marker_file.touch()
            return tool
    return "(other)"


def exposition() -> bytes:
    """Return the metrics of all the server's processes, in Prometheus's text format."""
    from prometheus_client import CollectorRegistry, generate_latest, multiprocess

    _drop_gauges_of_dead_processes()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def _drop_gauges_of_dead_processes() -> None:
    from prometheus_client import multiprocess

    # prometheus_client names these files gauge_MODE_PID.db.
    files = Path(os.environ[_FOLDER_VARIABLE]).glob("gauge_live*")
    for pid in {int(file.stem.rpartition("_")[2]) for file in files}:
        try:
            os.kill(pid, 0)  # Signal 0 only tests whether the process exists.
        except OSError:
            with contextlib.suppress(FileNotFoundError):
                multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
