"""The small process that workers are forked from. It has an empty environment and has never seen a secret."""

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

from executor.sandbox.confine import Confinement
from executor.sandbox.frames import Channel

# An order is a letter and a number; the answer is a number.
ORDER, ANSWER = struct.Struct("!cq"), struct.Struct("!q")
START = b"S"  # With CPU seconds and a socket. Answers with a process id, or 0.
STOP = b"K"  # With a process id. Answers with its exit code.


def main(control_descriptor: int, memory_bytes: int, work_module: str) -> None:
    os.environ.clear()
    # systemd sends it to every process, while the server still needs these for the calls that it drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time_zones = Path(importlib.import_module("tzdata").__path__[0])
    zoneinfo.reset_tzpath([time_zones / "zoneinfo"])
    work = importlib.import_module(work_module).serve
    # The standard library imports these on first use. Loading them here spares each worker that work.
    for name in ("encodings.idna", "importlib.resources"):
        importlib.import_module(name)
    time.strptime("2000", "%Y")  # The first call imports its parser.
    sys.path[:] = [entry for entry in sys.path if entry.startswith(sysconfig.get_path("stdlib"))]
    confinement = Confinement(time_zones)
    gc.freeze()  # Or each worker's collector would touch, and so copy, every shared page.

    # Its number came from the server, and may lie beyond the range that a worker closes.
    control = socket.socket(fileno=os.dup(control_descriptor))
    os.close(control_descriptor)
    workers: set[int] = set()
    try:
        while True:
            order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 1)
            if not order:
                return
            letter, number = ORDER.unpack(order)
            if letter == START:
                answer = _fork()
                if answer == 0:
                    _become_worker(descriptors[0], confinement, memory_bytes, number, work)
                os.close(descriptors[0])
                workers.add(answer := max(answer, 0))
            else:
                answer = _stop(number) if number and number in workers else 0
                workers.discard(number)
            control.sendall(ANSWER.pack(answer))
    except ConnectionError:
        return
    finally:
        for worker in workers - {0}:
            _stop(worker)


def _fork() -> int:
    try:
        return os.fork()
    except OSError:
        return -1


def _stop(worker: int) -> int:
    # A worker is reaped only here, so its id cannot have passed to another process.
    os.kill(worker, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def _become_worker(
    descriptor: int,
    confinement: Confinement,
    memory_bytes: int,
    cpu_seconds: int,
    work: Callable[[Channel], None],
) -> NoReturn:
    try:
        os.dup2(1, 2)  # The template's errors go to the server's log; a worker's go nowhere.
        channel = Channel(socket.socket(fileno=descriptor))
        channel.send(json.dumps(confinement.enter(memory_bytes, cpu_seconds, keep=descriptor)).encode())
        work(channel)
    finally:
        os._exit(1)
