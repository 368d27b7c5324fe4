"""Starts and stops workers, by way of the template process."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass

from executor.core.deadline import Deadline
from executor.sandbox.frames import Channel
from executor.sandbox.template import ANSWER, ORDER, START, STOP

_BOOT = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from executor.sandbox.template import main
main(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
"""
_PATIENCE_SECONDS = 30


@dataclass(eq=False)
class Worker:
    process_id: int
    channel: Channel
    layers: dict[str, str | None]  # For each layer of confinement, why it is missing; None if it holds.
    template: object
    has_code: bool = False
    busy_seconds: float = 0.0
    used_at: float = 0.0  # When its call began; while idle, when its last one ended.
    is_near: bool = False


class Launcher:
    def __init__(self, memory_bytes: int, work_module: str = "executor.sandbox.worker") -> None:
        self.arguments = (str(memory_bytes), work_module)
        self.cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
        self.lock = threading.Lock()
        self.running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self, cpu_seconds: int) -> Worker:
        """Raises OSError if the machine cannot start one."""
        ours, theirs = socket.socketpair()
        try:
            with theirs, self.lock:
                try:
                    process_id = self._order(START, cpu_seconds, theirs.fileno())
                except OSError:  # The template had died; this starts another.
                    process_id = self._order(START, cpu_seconds, theirs.fileno())
                template = self.running
            channel = Channel(ours, with_deadlines=True)
            layers = json.loads(channel.receive(4096, Deadline(_PATIENCE_SECONDS)))
        except (OSError, EOFError) as error:
            ours.close()
            raise OSError(f"a sandbox worker could not be started ({error!r})") from error
        worker = Worker(process_id, channel, layers, template)
        channel.on_silence = lambda: self.place(worker, near=False)
        return worker

    def stop(self, worker: Worker) -> int | None:
        """Returns once the process is gone, with its exit code if that is known."""
        try:
            with self.lock, contextlib.suppress(OSError):
                if worker.template is self.running:
                    return self._order(STOP, worker.process_id)
            return None
        finally:
            worker.channel.close()

    def place(self, worker: Worker, near: bool) -> None:
        """On the cores of this process, or on any. Waking another core takes longer than a quick call does."""
        if self.cores and worker.is_near != near:
            worker.is_near = near
            with contextlib.suppress(OSError):
                os.sched_setaffinity(worker.process_id, os.sched_getaffinity(0) if near else self.cores)

    def close(self) -> None:
        with self.lock:
            self._drop_template()

    def _order(self, letter: bytes, number: int, *descriptors: int) -> int:
        self.running = self.running or self._start_template()
        control = self.running[1]
        try:
            if descriptors:
                socket.send_fds(control, [ORDER.pack(letter, number)], descriptors)
            else:
                control.sendall(ORDER.pack(letter, number))
            answer = control.recv(ANSWER.size)
            if not answer:
                raise ConnectionError("the template process has ended")
        except OSError:
            self._drop_template()
            raise
        return int(ANSWER.unpack(answer)[0])

    def _start_template(self) -> tuple["subprocess.Popen[bytes]", socket.socket]:
        ours, theirs = socket.socketpair()
        ours.settimeout(_PATIENCE_SECONDS)
        python = (sys.executable, "-I", "-S", "-B", "-X", "utf8")
        with theirs:
            process = subprocess.Popen(
                [*python, "-c", _BOOT, json.dumps(sys.path), str(theirs.fileno()), *self.arguments],
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl+C is for the server, which then closes the socket.
            )
        if self.cores:  # A server process may since have been kept to one; its tools are not.
            os.sched_setaffinity(process.pid, self.cores)
        return process, ours

    def _drop_template(self) -> None:
        if self.running:
            process, control = self.running
            self.running = None
            control.close()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
