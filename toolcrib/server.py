"""Serves the application with granian: one main process, and the server processes that it starts."""

import contextlib
import functools
import multiprocessing
import resource
import socket
import sys
from collections.abc import Callable

from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from executor.core.config import config
from toolcrib import granian_adapter, server_process

# Forked processes share most of their memory. But on macOS the system's libraries start threads of their own,
# and a forked process can crash in them when it looks up a host name or connects to PostgreSQL.
START_METHOD = "spawn" if sys.platform == "darwin" else "fork"

_SPARE_THREADS = 16  # These answer health checks, and refuse the requests that are over the limit.
_MAX_OPEN_FILES = 65536


def claim_port(host: str, port: int) -> tuple[str, int]:
    """Return the address to listen on, or raise OSError if it is taken.

    granian would silently share a port with another server, so this binds it once first.
    """
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.create_server(address, family=family) as probe:
        return probe.getsockname()[:2]  # type: ignore[no-any-return]


def _raise_open_file_limit() -> None:
    """Every connection and every sandbox worker needs a file descriptor."""
    with contextlib.suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        limit = _MAX_OPEN_FILES if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def serve(host: str, port: int, workers: int, on_listening: Callable[[], None]) -> None:
    """Run the server until it is told to stop."""
    multiprocessing.set_start_method(START_METHOD, force=True)
    shutdown_pipe = server_process.ShutdownPipe(*multiprocessing.Pipe(duplex=False))
    server_process.core_lock_file(workers)
    _raise_open_file_limit()
    open_file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    server = granian_adapter.Server(
        "toolcrib.wsgi:application",
        is_listening=lambda: _is_listening(host, port),
        on_listening=on_listening,
        before_stopping_workers=shutdown_pipe.write_end.close,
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
        workers_kill_timeout=config.drain_seconds + server_process.KILL_GRACE_SECONDS,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {granian_adapter.LOGGER_NAME: {"propagate": True}}},
    )
    server.serve(
        spawn_target=functools.partial(server_process.run, shutdown_pipe),
        target_loader=functools.partial(server_process.load_application, workers, START_METHOD == "fork"),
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
