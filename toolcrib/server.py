"""Runs the application on granian."""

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
from typing import IO, Any

from granian import Granian, _signals
from granian._granian import WorkerSignal
from granian.constants import HTTPModes, Interfaces
from granian.log import LogLevels

from executor.core.config import config
from toolcrib import lifecycle

_GRACE_SECONDS = 10  # After the drain, before a process is killed.
_SPARE_THREADS = 16  # For probes, and for refusing what is over the limit.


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
    from toolcrib.wsgi import application

    if claims := _core_claims(workers):
        _keep_to_one_core(claims)
    gc.set_threshold(20_000)  # Calls leave few cycles, but those in flight alone would pass the usual 700.
    lifecycle.start()
    return application


def _run_process(lifeline: tuple[int, int], *arguments: Any) -> None:
    """One server process. It stops on a signal, and when the main process closes the pipe or is killed."""
    # granian's own handler misses a signal that comes during the start, and deadlocks on a second one.
    stop, orders = WorkerSignal(), queue.SimpleQueue[object]()
    _signals.set_sync_signals = lambda: stop
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: orders.put(None))
    os.close(lifeline[1])

    def obey() -> None:
        orders.get()
        lifecycle.begin_draining()
        stop.set()
        time.sleep(config.drain_seconds + _GRACE_SECONDS)
        os._exit(1)

    for work in (obey, lambda: orders.put(os.read(lifeline[0], 1))):
        threading.Thread(target=work, daemon=True).start()
    Granian._spawn_wsgi_worker(*arguments)
    lifecycle.finish()


def serve(host: str, port: int, workers: int, when_listening: Callable[[], None]) -> None:
    lifeline = os.pipe()

    class Server(Granian):  # type: ignore[misc,valid-type]
        def startup(self, *arguments: Any) -> None:
            super().startup(*arguments)
            while not self.main_loop_interrupt.wait(0.02):
                if _is_listening(host, port):
                    when_listening()
                    return

        def shutdown(self, *arguments: Any) -> None:
            os.close(lifeline[1])
            super().shutdown(*arguments)

    multiprocessing.set_start_method(
        "fork", force=True
    )  # They share the pipe, the claims and most of their memory.
    _core_claims(workers)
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
        blocking_threads=config.threads + _SPARE_THREADS,
        backlog=4096,
        backpressure=resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2,  # Open connections, idle ones too.
        respawn_failed_workers=True,
        workers_kill_timeout=config.drain_seconds + _GRACE_SECONDS,
        log_level=LogLevels.error,
        log_dictconfig={"loggers": {"_granian": {"propagate": True}}},
    ).serve(
        functools.partial(_run_process, lifeline),
        functools.partial(_load_application, workers),
        wrap_loader=False,
    )


def address_of(host: str, port: int) -> str:
    shown = _reachable_host(host)
    return f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}"


def _reachable_host(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((_reachable_host(host), port), timeout=1).close()
    except OSError:
        return False
    return True
