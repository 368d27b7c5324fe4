"""The template process, from which workers are forked. It has an empty environment and has never seen a secret."""

import contextlib
import gc
import importlib
import json
import os
import signal
import socket
import struct
import sys
import sysconfig
import time
import zoneinfo
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from executor.sandbox.confine import LAYERS, Confinement
from executor.sandbox.frames import Channel

# A command from the server is a letter and a number. The answer is a number.
COMMAND = struct.Struct("!cq")
ANSWER = struct.Struct("!q")
START = b"S"  # It comes with CPU seconds and a socket. The answer is a process id, or 0 if the fork failed.
STOP = b"K"  # It comes with a process id. The answer is the exit code.

_FULLY_CONFINED = json.dumps(dict.fromkeys(LAYERS)).encode()


def main(control_descriptor: int, memory_bytes: int, work_module: str) -> None:
    """Load all that a worker needs, and then obey the server's commands until it closes the socket."""
    os.environ.clear()
    # systemd sends SIGTERM to every process at once, but the server needs its workers to finish its calls.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time_zones = Path(importlib.import_module("tzdata").__path__[0])
    zoneinfo.reset_tzpath([time_zones / "zoneinfo"])
    serve = importlib.import_module(work_module).serve
    importlib.import_module("executor.sandbox.warm_up").run_sample_calls()
    # The standard library imports these on first use. Loading them here spares each worker that work.
    for name in ("encodings.idna", "importlib.resources"):
        importlib.import_module(name)
    # These load system libraries, which a worker may not read. Python can be built without any of them.
    for name in ("_bz2", "_lzma", "pyexpat"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    time.strptime("2000", "%Y")  # The first call imports its parser.
    sys.path[:] = [entry for entry in sys.path if entry.startswith(sysconfig.get_path("stdlib"))]
    confinement = Confinement(time_zones, memory_bytes)
    gc.freeze()  # Otherwise each worker's garbage collector would touch, and so copy, every shared page.

    # The inherited descriptor may be above the range that a worker closes, so it is moved to a low number.
    control = socket.socket(fileno=os.dup(control_descriptor))
    os.close(control_descriptor)
    worker_pids: set[int] = set()
    try:
        while True:
            packet, descriptors, _, _ = socket.recv_fds(control, COMMAND.size, 1)
            if not packet:
                return
            command, argument = COMMAND.unpack(packet)
            if command == START:
                pid = _fork()
                if pid == 0:
                    _become_worker(descriptors[0], confinement, argument, serve)
                os.close(descriptors[0])
                if pid:
                    worker_pids.add(pid)
                answer = pid or 0
            else:
                answer = _stop(argument) if argument in worker_pids else 0
                worker_pids.discard(argument)
            control.sendall(ANSWER.pack(answer))
    except ConnectionError:
        return
    finally:
        for pid in worker_pids:
            _stop(pid)


def _fork() -> int | None:
    """Return what os.fork does, or None if it fails."""
    try:
        return os.fork()
    except OSError:
        return None


def _stop(pid: int) -> int:
    # A worker is reaped only here, so its id cannot have passed to another process.
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_worker(
    descriptor: int,
    confinement: Confinement,
    cpu_seconds: int,
    serve: Callable[[Channel], None],
) -> NoReturn:
    try:
        os.dup2(1, 2)  # The template's errors go to the server's log; a worker's go nowhere.
        channel = Channel(socket.socket(fileno=descriptor))
        layers = confinement.enter(cpu_seconds, keep_descriptor=descriptor)
        channel.send(json.dumps(layers).encode() if any(layers.values()) else _FULLY_CONFINED)
        serve(channel)
    finally:
        os._exit(1)
