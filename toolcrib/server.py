"""Runs the application on granian."""

import contextlib
import fcntl
import functools
import os
import resource
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from granian import Granian
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from executor.config import config

_DRAIN_SECONDS = 35


def claim_port(host: str, port: int) -> tuple[str, int]:
    """The address to listen on. granian would quietly share a port with another server, so try it first."""
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.create_server(address, family=family) as probe:
        return probe.getsockname()[:2]  # type: ignore[no-any-return]


@functools.cache
def _core_claims(workers: int) -> IO[bytes] | None:
    """A file whose bytes stand for the cores, if there is to be exactly one server process for each."""
    if hasattr(os, "sched_getaffinity") and workers == len(os.sched_getaffinity(0)):
        return tempfile.TemporaryFile()
    return None


def _keep_to_one_core(claims: IO[bytes]) -> None:
    """A process's threads take turns anyway, and passing the turn between cores costs a quarter."""
    for core in sorted(os.sched_getaffinity(0)):
        with contextlib.suppress(OSError):
            fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, core)  # Held until this process ends.
            os.sched_setaffinity(0, {core})
            return


def _load_application(workers: int) -> Any:
    """Runs in each server process."""
    from toolcrib.wsgi import application  # Sets Django up, which the next import needs.

    from executor import housekeeping  # isort: skip

    if claims := _core_claims(workers):
        _keep_to_one_core(claims)
    housekeeping.start()
    threading.Thread(target=_follow_parent, args=[os.getppid()], daemon=True).start()
    return application


def _follow_parent(parent: int) -> None:
    """If the main process is killed outright, this one must not go on holding the port."""
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def serve(host: str, port: int, workers: int, when_listening: Callable[[], None]) -> None:
    class Server(Granian):  # type: ignore[misc,valid-type]
        def startup(self, *arguments: Any) -> None:
            super().startup(*arguments)
            while not self.main_loop_interrupt.wait(0.02):
                if _is_listening(host, port):
                    when_listening()
                    return

    _core_claims(workers)  # Before the fork, so that all share it.
    with contextlib.suppress(ValueError, OSError):  # Every connection and sandbox worker needs a descriptor.
        most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] % 2**63, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    Server(
        "toolcrib.wsgi:application",
        address=host,
        port=port,
        interface=Interfaces.WSGI,
        http=HTTPModes.http1,
        websockets=False,
        workers=workers,
        blocking_threads=config.threads,
        backlog=4096,
        respawn_failed_workers=True,
        workers_kill_timeout=_DRAIN_SECONDS,
        log_level=LogLevels.error,
    ).serve(target_loader=functools.partial(_load_application, workers), wrap_loader=False)


def reachable_host(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((reachable_host(host), port), timeout=1).close()
    except OSError:
        return False
    return True
