"""An environment's template process. It confines itself, and only then imports packages and forks workers."""

import contextlib
import gc
import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from executor.core.deadline import Deadline
from executor.sandbox.confine import enforce_ruleset
from executor.sandbox.frames import Channel
from executor.sandbox.packages import confine, libraries
from executor.sandbox.template import ANSWER, COMMAND, START

# Text may follow a command. START comes with a folder, a socket and a ruleset, and has no answer. STOP only reaps.
IMPORT = b"I"  # It comes with a module's name.
FINISH = b"F"  # There are no more imports.


class Setup(NamedTuple):
    environment: str
    packages: Path
    temporary_folder: Path  # It holds the template's folder and each worker's.
    memory_bytes: int
    disk_bytes: int
    serve: Callable[[Channel], None]


class _ThreadSafeChannel(Channel):
    """Without the locks, one thread could get the answer to another's request."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.sending = threading.Lock()
        self.asking = threading.Lock()

    def send(self, body: bytes, deadline: Deadline | None = None) -> None:
        with self.sending:
            super().send(body, deadline)

    def ask(self, body: bytes, limit: int) -> bytearray:
        with self.asking:
            return super().ask(body, limit)


def main(supervisor: socket.socket, setup: Setup, own_folder: Path) -> NoReturn:
    try:
        os.dup2(1, 2)  # A package must not write to the server's log.
        supervisor = socket.socket(fileno=os.dup2(supervisor.detach(), 3))
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        libraries.prepare_interpreter(setup.environment, confine.time_zones(), setup.memory_bytes)
        _move_into(own_folder)
        layers = confine.confine_template(
            setup.packages, setup.temporary_folder, setup.memory_bytes, setup.disk_bytes, supervisor
        )
        Channel(supervisor).send(json.dumps(layers).encode())
        if not any(layers.values()):
            libraries.add_to_path(setup.packages)
            _obey(supervisor, setup)
    finally:
        os._exit(1)


def _obey(supervisor: socket.socket, setup: Setup) -> None:
    while True:
        packet, descriptors, _, _ = socket.recv_fds(supervisor, 8192, 2)
        command, number = COMMAND.unpack_from(packet)
        text = os.fsdecode(packet[COMMAND.size :])
        answer = 0
        if command == START:
            if os.fork() == 0:
                supervisor.close()
                _become_worker(descriptors[0], descriptors[1], Path(text), setup)
            for descriptor in descriptors:
                os.close(descriptor)
            continue
        if command == IMPORT:
            with contextlib.suppress(
                BaseException
            ):  # A tool that imports it gets the error, on its own line.
                libraries.import_and_warm_up(text)
        elif command == FINISH:
            libraries.note_defaults()
            gc.collect()
            gc.freeze()  # As in the plain template.
        else:
            answer = os.waitstatus_to_exitcode(os.waitpid(number, 0)[1])
        supervisor.sendall(ANSWER.pack(answer))


def _become_worker(descriptor: int, ruleset: int, folder: Path, setup: Setup) -> NoReturn:
    try:
        confine.die_with_parent()
        enforce_ruleset(ruleset)
        os.close(ruleset)
        _move_into(folder)
        setup.serve(_ThreadSafeChannel(socket.socket(fileno=descriptor)))
    finally:
        os._exit(1)


def _move_into(folder: Path) -> None:
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
