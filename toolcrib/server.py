"""Serves the application with granian: one main process, and the server processes that it forks."""

import contextlib
import fcntl
import functools
import gc
import multiprocessing
import os
import queue
import resource
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from executor.core.config import config
from toolcrib import granian_adapter, lifecycle

_KILL_GRACE_SECONDS = 10  # How long after the drain time a process is killed.
_SPARE_THREADS = 16  # These answer health checks, and refuse the requests that are over the limit.
_MAX_OPEN_FILES = 65536


class _Pipe(NamedTuple):
    read_end: int
    write_end: int


def claim_port(host: str, port: int) -> tuple[str, int]:
    """Return the address to listen on, or raise OSError if it is taken.

    granian would silently share a port with another server, so this binds it once first.
    """
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.create_server(address, family=family) as probe:
        return probe.getsockname()[:2]  # type: ignore[no-any-return]


@functools.cache
def _core_lock_file(workers: int) -> IO[bytes] | None:
    """Return a file in which a process locks byte N to claim core N, if there is exactly one process per core."""
    if hasattr(os, "sched_getaffinity") and workers == len(os.sched_getaffinity(0)):
        return tempfile.TemporaryFile()
    return None


def _pin_to_free_core(lock_file: IO[bytes]) -> None:
    """Keep this process on one core. Its threads share the GIL, and passing that between cores costs 25%."""
    for core in sorted(os.sched_getaffinity(0)):
        with contextlib.suppress(OSError):
            fcntl.lockf(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, core)  # Held until this process ends.
            os.sched_setaffinity(0, {core})
            return


def _load_application(workers: int) -> Any:
    from toolcrib.wsgi import application

    if lock_file := _core_lock_file(workers):
        _pin_to_free_core(lock_file)
    # Calls leave few reference cycles, but the objects of those in progress would exceed the default of 700.
    gc.set_threshold(20_000)
    lifecycle.start()
    return application


def _run_server_process(shutdown_pipe: _Pipe, *spawn_arguments: Any) -> None:
    """Serve requests until a signal comes, or until the main process closes the pipe or is killed."""
    worker = granian_adapter.WsgiWorker(spawn_arguments)
    stop_requests = queue.SimpleQueue[None]()  # Unlike setting an Event, a put is safe in a signal handler.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_requests.put(None))
    os.close(shutdown_pipe.write_end)

    def watch_main_process() -> None:
        os.read(shutdown_pipe.read_end, 1)  # Nothing is ever written, so this returns when the pipe closes.
        stop_requests.put(None)

    def stop_when_requested() -> None:
        stop_requests.get()
        lifecycle.begin_draining()
        worker.stop()
        time.sleep(config.drain_seconds + _KILL_GRACE_SECONDS)
        os._exit(1)

    for target in (stop_when_requested, watch_main_process):
        threading.Thread(target=target, daemon=True).start()
    worker.run()
    lifecycle.finish()


def _raise_open_file_limit() -> None:
    """Every connection and every sandbox worker needs a file descriptor."""
    with contextlib.suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = _MAX_OPEN_FILES if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def serve(host: str, port: int, workers: int, on_listening: Callable[[], None]) -> None:
    """Run the server until it is told to stop."""
    # With fork, the processes inherit the pipe and the lock file, and share most of their memory.
    multiprocessing.set_start_method("fork", force=True)
    shutdown_pipe = _Pipe(*os.pipe())
    _core_lock_file(workers)
    _raise_open_file_limit()
    open_file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    server = granian_adapter.Server(
        "toolcrib.wsgi:application",
        is_listening=lambda: _is_listening(host, port),
        on_listening=on_listening,
        before_stopping_workers=lambda: os.close(shutdown_pipe.write_end),
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=workers,
        blocking_threads=config.threads + _SPARE_THREADS,
        backlog=4096,
        backpressure=open_file_limit // 2,  # The limit on open connections, including idle ones.
        respawn_failed_workers=True,
        workers_kill_timeout=config.drain_seconds + _KILL_GRACE_SECONDS,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {granian_adapter.LOGGER_NAME: {"propagate": True}}},
    )
    server.serve(
        spawn_target=functools.partial(_run_server_process, shutdown_pipe),
        target_loader=functools.partial(_load_application, workers),
        wrap_loader=False,
    )


def address_of(host: str, port: int) -> str:
    """Return the URL at which a client on this machine reaches a server that listens on this address."""
    reachable = _reachable_host(host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"


def _reachable_host(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((_reachable_host(host), port), timeout=1).close()
    except OSError:
        return False
    return True
