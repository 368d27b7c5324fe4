"""Starts and stops sandbox workers, by sending commands to the template process that they are forked from."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.sandbox.frames import Channel
from executor.sandbox.template import ANSWER, COMMAND, START, STOP

_TEMPLATE_SCRIPT = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from {module} import main
main(int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
"""
_TEMPLATE_TIMEOUT_SECONDS = 30


class Template(NamedTuple):
    process: subprocess.Popen[bytes]
    control: socket.socket


@dataclass(eq=False)
class Worker:
    process_id: int
    channel: Channel
    layers: dict[str, str | None]  # For each layer of confinement: why it is missing, or None.
    template: Template | None  # The process that it was forked from, which alone can stop it.
    launcher: "Launcher"
    has_code: bool = False
    busy_seconds: float = 0.0
    used_at: float = 0.0  # When its call began or, if it is idle, when its last call ended.
    is_pinned: bool = False
    size: int = 2 * 2**20  # The bytes of memory that it does not share, as far as they are known.


class Launcher:
    main_module = "executor.sandbox.template"
    starts_pinned = True  # A fork is cheaper on the core that waits for it. See `pin`.

    def __init__(self, memory_bytes: int, work_module: str = "executor.sandbox.worker") -> None:
        # Otherwise each worker would look up the library functions that the template has never called.
        self.variables = {"LD_BIND_NOW": "1"}
        self.arguments: tuple[str, ...] = (str(memory_bytes), work_module)
        self.all_cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        self.lock = threading.Lock()
        self.template: Template | None = None

    def start(self, cpu_seconds: int) -> Worker:
        """Start a confined worker. Raises OSError if the machine cannot."""
        server_end = None
        try:
            try:
                process_id, server_end, template = self._fork_worker(cpu_seconds)
            except OSError:  # The template has died, and a second try starts a new one.
                process_id, server_end, template = self._fork_worker(cpu_seconds)
            channel = Channel(server_end, with_deadlines=True)
            layers = json.loads(channel.receive(4096, Deadline(_TEMPLATE_TIMEOUT_SECONDS)))
        except (OSError, EOFError) as error:
            if server_end:
                server_end.close()
            raise OSError(f"a sandbox worker could not be started ({error!r})") from error
        worker = Worker(process_id, channel, layers, template, self, is_pinned=self.starts_pinned)
        channel.on_slow_read = lambda: self.pin(worker, to_server_cores=False)
        return worker

    def stop(self, worker: Worker) -> int | None:
        """Kill a worker and wait until it is gone. Return its exit code if that is known."""
        try:
            with self.lock, contextlib.suppress(OSError):
                if worker.template is self.template:
                    return self._send_command(STOP, worker.process_id)
            return None
        finally:
            worker.channel.close()

    def pin(self, worker: Worker, to_server_cores: bool) -> None:
        """Keep a worker on this process's cores, or let it use any.

        Waking another core takes longer than a quick call does, but a slow call should not hold up the server.
        """
        if self.all_cores and worker.is_pinned != to_server_cores:
            worker.is_pinned = to_server_cores
            with contextlib.suppress(OSError):
                os.sched_setaffinity(
                    worker.process_id, os.sched_getaffinity(0) if to_server_cores else self.all_cores
                )

    def close(self) -> None:
        with self.lock:
            self._stop_template()

    def _fork_worker(self, cpu_seconds: int) -> tuple[int, socket.socket, Template | None]:
        """Each try has a socket of its own, since a template may have forked a worker just before it died."""
        server_end, child_end = socket.socketpair()
        try:
            with child_end, self.lock:
                return self._send_command(START, cpu_seconds, child_end.fileno()), server_end, self.template
        except OSError:
            server_end.close()
            raise

    def _send_command(self, command: bytes, argument: int, *descriptors: int) -> int:
        self.template = self.template or self._start_template()
        control = self.template.control
        try:
            if descriptors:
                socket.send_fds(control, [COMMAND.pack(command, argument)], descriptors)
            else:
                control.sendall(COMMAND.pack(command, argument))
            answer = control.recv(ANSWER.size)
            if not answer:
                raise ConnectionError("the template process has ended")
        except OSError:
            self._stop_template()
            raise
        return int(ANSWER.unpack(answer)[0])

    def _start_template(self) -> Template:
        server_end, child_end = socket.socketpair()
        server_end.settimeout(_TEMPLATE_TIMEOUT_SECONDS)
        python = (sys.executable, "-I", "-S", "-B", "-X", "utf8")
        with child_end:
            process = subprocess.Popen(
                [
                    *python,
                    "-c",
                    _TEMPLATE_SCRIPT.format(module=self.main_module),
                    json.dumps(sys.path),
                    str(child_end.fileno()),
                    *self.arguments,
                ],
                env=self.variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Ctrl+C is for the server, which then closes the socket.
            )
        # This process may be pinned to one core, which the template and its workers have inherited.
        if self.all_cores and not self.starts_pinned:
            os.sched_setaffinity(process.pid, self.all_cores)
        return Template(process, server_end)

    def _stop_template(self) -> None:
        if self.template:
            process, control = self.template
            self.template = None
            control.close()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
