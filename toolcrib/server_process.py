"""The life of one server process, which the main process has forked or spawned.

A spawned process imports this module before Django is set up, so whatever needs Django is imported later.
"""

import contextlib
import fcntl
import functools
import gc
import os
import queue
import signal
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

import django
from django.apps import apps

from executor.core.config import config
from gateway import disconnects
from toolcrib import granian_adapter

KILL_GRACE_SECONDS = 10  # How long after the drain time a process is killed.


class ShutdownPipe(NamedTuple):
    """A pipe that the main process closes in order to stop the others. Its death closes it too."""

    read_end: Connection
    write_end: Connection


@functools.cache
def core_lock_file(workers: int) -> IO[bytes] | None:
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


def load_application(workers: int, is_forked: bool) -> Any:
    from executor.kinds.functions import discovery
    from executor.storage.periodic import run_periodically
    from gateway.mcp import cancellations
    from toolcrib import lifecycle
    from toolcrib.wsgi import application

    discovery.functions()  # A spawned process would otherwise import the tools' modules during a call.
    # Only a forked process shares the main one's lock file.
    if is_forked and (lock_file := core_lock_file(workers)):
        _pin_to_free_core(lock_file)
    # Calls leave few reference cycles, but the objects of those in progress would exceed the default of 700.
    gc.set_threshold(20_000)
    lifecycle.start()
    run_periodically(disconnects.probe_waiting_clients, disconnects.INTERVAL_SECONDS)
    run_periodically(cancellations.notice_cancellations, cancellations.INTERVAL_SECONDS)
    return application


def run(shutdown_pipe: ShutdownPipe, *spawn_arguments: Any) -> None:
    """Serve requests until a signal comes, or until the main process closes the pipe or is killed."""
    worker = granian_adapter.WsgiWorker(spawn_arguments)
    stop_requests = queue.SimpleQueue[None]()  # Unlike setting an Event, a put is safe in a signal handler.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop_requests.put(None))
    shutdown_pipe.write_end.close()
    if not apps.ready:
        django.setup()
    from toolcrib import lifecycle

    def watch_main_process() -> None:
        shutdown_pipe.read_end.poll(None)  # Nothing is ever written, so this returns when the pipe closes.
        stop_requests.put(None)

    def stop_when_requested() -> None:
        stop_requests.get()
        lifecycle.begin_draining()
        worker.stop()
        time.sleep(config.drain_seconds + KILL_GRACE_SECONDS)
        os._exit(1)

    for target in (stop_when_requested, watch_main_process):
        threading.Thread(target=target, daemon=True).start()
    worker.run()
    lifecycle.finish()
