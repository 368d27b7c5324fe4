"""An environment's supervisor process. It obeys the server as the plain template does, and imports no package."""

import contextlib
import errno
import importlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from executor.sandbox.frames import Channel
from executor.sandbox.packages import confine, libraries, quotas, template
from executor.sandbox.packages.notifications import Listener, SystemCall, status_of
from executor.sandbox.packages.protocol import END_CALL, AfterCall
from executor.sandbox.packages.quotas import TemporaryFolder
from executor.sandbox.template import ANSWER, COMMAND, START, STOP

_IMPORT_SECONDS = 20  # For one module.
_ALL_IMPORTS_SECONDS = 60  # After this, the workers import whatever is left.
_ANSWER_SECONDS = 10
_THREAD_EXIT_SECONDS = 0.2
_MAX_THREADS = 64

# From linux/sched.h: the flags with which the C library starts a process, and those for a thread.
_FORK_FLAGS = 0x01200011
_THREAD_FLAGS = 0x007D0F00
_CLONE_THREAD = 0x00010000


class TemplateFailed(Exception):
    pass


@dataclass
class _Worker:
    folder: TemporaryFolder
    cpu_seconds: int
    is_forked: bool = False
    process_id: int = 0
    handle: int = -1  # A pidfd. The template reaps the worker, after which its id could mean another process.


def main(
    control_descriptor: int,
    memory_bytes: int,
    work_module: str,
    disk_bytes: str,
    environment: str,
    packages: str,
    temporary_folder: str,
) -> None:
    os.environ.clear()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As in the plain template.
    serve = importlib.import_module(work_module).serve
    setup = template.Setup(
        environment, Path(packages), Path(temporary_folder), memory_bytes, int(disk_bytes), serve
    )
    supervisor = Supervisor(socket.socket(fileno=control_descriptor), setup)
    try:
        quotas.claim(setup.temporary_folder)
        supervisor.run()
    except (ConnectionError, TemplateFailed):
        pass
    finally:
        supervisor.stop_template()
        shutil.rmtree(temporary_folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # This reaches any process that the template forked and never announced.


class Supervisor:
    def __init__(self, server: socket.socket, setup: template.Setup) -> None:
        self.server = server
        self.setup = setup
        self.template_id = 0
        self.listener: Listener | None = None
        self.layers: dict[str, str | None] = {}
        self.workers: dict[int, _Worker] = {}
        self.starting: _Worker | None = None
        self.package_bytes = 0  # The address space that the packages take in a worker.

    def run(self) -> None:
        self._import_packages()
        Channel(self.server).send(json.dumps(self.layers).encode())
        while not any(self.layers.values()):
            while not self._is_readable(self.server):
                pass
            packet, descriptors, _, _ = socket.recv_fds(self.server, COMMAND.size, 1)
            if not packet:
                return
            command, argument = COMMAND.unpack(packet)
            if command == START:
                answer = self._start_worker(argument, descriptors[0])
            elif command == END_CALL:
                worker = self.workers.get(argument)
                answer = worker.folder.end_call() if worker else AfterCall.RETIRE
            else:
                answer = self._stop_worker(argument)
            self.server.sendall(ANSWER.pack(answer))

    def _import_packages(self) -> None:
        """Start a template that has imported what it safely can.

        A module that hangs, crashes or leaves a thread running is left to the workers that want it, and the template
        starts afresh. A forked process would wait forever for a thread that it does not have.
        """
        modules = libraries.modules_to_import(self.setup.packages)
        give_up_at = time.monotonic() + _ALL_IMPORTS_SECONDS
        while True:
            self._start_template()
            if any(self.layers.values()):
                return
            for module in modules if time.monotonic() < give_up_at else ():
                if time.monotonic() > give_up_at:
                    break
                if not self._import(module):
                    modules.remove(module)
                    self.stop_template()
                    break
            if self.template_id:
                self._ask_template(template.FINISH)
                self.package_bytes += status_of(self.template_id).address_space
                return

    def _import(self, module: str) -> bool:
        """Return whether the template can still be forked."""
        try:
            before = status_of(self.template_id)
            self._ask_template(template.IMPORT, text=module, seconds=_IMPORT_SECONDS)
            until = time.monotonic() + _THREAD_EXIT_SECONDS
            while (after := status_of(self.template_id)).threads > 1 and time.monotonic() < until:
                self._is_readable(self.to_template, 0.01)
        except (TemplateFailed, ProcessLookupError):
            return False
        if after.threads > 1:
            self.package_bytes += max(0, after.address_space - before.address_space)
        return after.threads == 1

    def _start_template(self) -> None:
        self.template_folder = TemporaryFolder(self.setup.temporary_folder, self.setup.disk_bytes)
        self.to_template, child_end = socket.socketpair()
        self.template_id = os.fork()
        if self.template_id == 0:
            template.main(child_end, self.setup, self.template_folder.path)
        child_end.close()
        # These two messages can be trusted, because the template imports nothing until it is told to.
        _, listeners, _, _ = socket.recv_fds(self.to_template, 1, 1)
        self.layers = json.loads(Channel(self.to_template).receive(4096))
        self.listener = Listener(listeners[0]) if listeners else None
        self.to_template.setblocking(False)

    def stop_template(self) -> None:
        for worker in self.workers.values():
            _kill(worker)
        if self.template_id:
            os.kill(self.template_id, signal.SIGKILL)
            os.waitpid(self.template_id, 0)
            self.template_id = 0
            self.to_template.close()
            self.template_folder.remove()
        if self.listener:
            self.listener.close()
            self.listener = None

    def _start_worker(self, cpu_seconds: int, descriptor: int) -> int:
        folder = TemporaryFolder(self.setup.temporary_folder, self.setup.disk_bytes)
        ruleset = confine.worker_ruleset(self.setup.packages, folder.path)
        worker = self.starting = _Worker(folder, cpu_seconds)
        with socket.socket(fileno=descriptor) as connection:
            # The server takes the first frame for the report, so it is sent before the template has the socket.
            Channel(connection).send(json.dumps(self.layers).encode())
            self._tell_template(START, text=str(folder.path), descriptors=(descriptor, ruleset.descriptor))
        os.close(ruleset.descriptor)
        until = time.monotonic() + _ANSWER_SECONDS
        while self.starting:
            if self._is_readable(self.to_template, until - time.monotonic()) or time.monotonic() > until:
                raise TemplateFailed
        return worker.process_id

    def _stop_worker(self, process_id: int) -> int:
        worker = self.workers.pop(process_id, None)
        if worker is None:
            return 0
        _kill(worker)
        worker.folder.remove()
        return self._ask_template(STOP, process_id)  # The exit code only chooses the words of an error.

    def _tell_template(
        self, command: bytes, number: int = 0, text: str = "", descriptors: tuple[int, ...] = ()
    ) -> None:
        try:
            socket.send_fds(
                self.to_template, [COMMAND.pack(command, number) + os.fsencode(text)], descriptors
            )
        except OSError:
            raise TemplateFailed from None

    def _ask_template(
        self, command: bytes, number: int = 0, text: str = "", seconds: float = _ANSWER_SECONDS
    ) -> int:
        self._tell_template(command, number, text)
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            if self._is_readable(self.to_template, until - time.monotonic()):
                with contextlib.suppress(OSError):
                    if len(answer := self.to_template.recv(ANSWER.size)) == ANSWER.size:
                        return int(ANSWER.unpack(answer)[0])
                break
        raise TemplateFailed

    def _is_readable(self, connection: socket.socket, seconds: float | None = None) -> bool:
        """Wait for the socket or for a system call, which it answers. Raises if the other socket has closed."""
        assert self.listener
        poller = select.poll()
        poller.register(self.server, 0)
        poller.register(self.to_template, 0)
        poller.register(connection, select.POLLIN)
        poller.register(self.listener.descriptor, select.POLLIN)
        events = dict(poller.poll(None if seconds is None else max(0, seconds) * 1000))
        if events.get(self.server.fileno(), 0) & select.POLLHUP:
            raise ConnectionError
        if events.get(self.to_template.fileno(), 0) & select.POLLHUP:
            raise TemplateFailed
        if events.get(self.listener.descriptor, 0) & select.POLLIN and (call := self.listener.receive()):
            try:
                error_number = self._decide(call)
            except OSError:  # The caller has been killed.
                error_number = errno.EPERM
            self.listener.answer(call, error_number)
        return connection.fileno() in events

    def _decide(self, call: SystemCall) -> int:
        """Return the error with which a system call fails, or 0 if it may go on."""
        if call.name in ("clone", "fork"):
            return self._decide_clone(call)
        process_id = call.thread_id
        if process_id not in self.workers:
            process_id = status_of(call.thread_id).process_id
        if process_id == self.template_id:
            folder = self.template_folder
        elif process_id in self.workers:
            folder = self.workers[process_id].folder
        else:
            return self._adopt(process_id) if call.name == "landlock_restrict_self" else errno.EPERM
        return errno.EPERM if call.name == "landlock_restrict_self" else folder.decide(call)

    def _decide_clone(self, call: SystemCall) -> int:
        flags = call.arguments[0] if call.name == "clone" else _FORK_FLAGS
        if flags & _CLONE_THREAD and not flags & ~_THREAD_FLAGS:
            return 0 if status_of(call.thread_id).threads < _MAX_THREADS else errno.EAGAIN
        # The template may fork once for each worker that the server asks for.
        worker = self.starting
        if (
            worker
            and not worker.is_forked
            and call.thread_id == self.template_id
            and not flags & ~_FORK_FLAGS
        ):
            worker.is_forked = True
            return 0
        return errno.EPERM

    def _adopt(self, process_id: int) -> int:
        """Take the process that is entering its ruleset for the new worker, and set its limits."""
        worker = self.starting
        if worker is None:
            return errno.EPERM
        memory_bytes = min(self.package_bytes, confine.IMPORT_MEMORY_BYTES) + self.setup.memory_bytes
        for limit, amount in ((resource.RLIMIT_AS, memory_bytes), (resource.RLIMIT_CPU, worker.cpu_seconds)):
            resource.prlimit(process_id, limit, (amount, amount))
        worker.process_id, worker.handle = process_id, os.pidfd_open(process_id)
        self.workers[process_id] = worker
        self.starting = None
        return 0


def _kill(worker: _Worker) -> None:
    """Kill a worker, and wait until it has ended."""
    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(worker.handle, signal.SIGKILL)
    poller = select.poll()
    poller.register(worker.handle, select.POLLIN)
    poller.poll(_ANSWER_SECONDS * 1000)
    os.close(worker.handle)
