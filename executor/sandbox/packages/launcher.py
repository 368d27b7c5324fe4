"""Starts each environment's processes on first use, and stops them when they are idle."""

import contextlib
import json
import os
import shutil
import signal
import tempfile
import threading
import time

from executor.core.deadline import Deadline
from executor.sandbox.builds import Build
from executor.sandbox.frames import Channel
from executor.sandbox.launcher import Launcher, Template, Worker
from executor.sandbox.packages.protocol import END_CALL, FOLDER_PREFIX, AfterCall

_IDLE_SECONDS = 300


class EnvironmentLauncher(Launcher):
    """The launcher of one build's workers. It starts its supervisor once; if that ends, a new launcher is needed."""

    main_module = "executor.sandbox.packages.supervisor"
    starts_pinned = False

    def __init__(
        self,
        build: Build,
        memory_bytes: int,
        disk_bytes: int,
        work_module: str = "executor.sandbox.packages.program",
    ) -> None:
        super().__init__(memory_bytes, work_module)
        self.build = build
        self.inode = build.folder.stat().st_ino
        self.temporary_folder = tempfile.mkdtemp(prefix=FOLDER_PREFIX)
        self.arguments += (
            str(disk_bytes),
            build.environment,
            str(build.folder.resolve()),
            self.temporary_folder,
        )
        # Otherwise glibc reserves 64 MiB for each thread, which would count against the memory limit.
        self.variables = {"MALLOC_ARENA_MAX": "1"}
        self.layers: dict[str, str | None] = {}  # Empty until the supervisor has reported.
        self.workers: set[Worker] = set()
        self.used_at = time.monotonic()
        self.reported = threading.Event()
        self.template = super()._start_template()
        threading.Thread(target=self._read_report, args=[self.template], daemon=True).start()

    def wait_until_ready(self, deadline: Deadline) -> None:
        """Wait until `layers` is known, and the packages are imported if none is missing. Raises OSError."""
        while not self.reported.wait(deadline.next_wait()):
            pass
        if not self.layers:
            raise OSError("its supervisor ended while it was starting")

    def is_usable(self) -> bool:
        template = self.template
        # Landlock's rules hold on to a folder itself, and would not cover a new one at the same path.
        if template is None or self.build.folder.stat().st_ino != self.inode:
            return False
        if not self.reported.is_set() or any(self.layers.values()):
            return True  # It is still starting, or it only keeps the reason why it cannot be confined.
        try:
            return os.waitid(os.P_PID, template.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False

    def start(self, cpu_seconds: int) -> Worker:
        worker = super().start(cpu_seconds * len(self.all_cores or [0]))  # Its threads may use every core.
        self.workers.add(worker)
        return worker

    def stop(self, worker: Worker) -> int | None:
        self.workers.discard(worker)
        return super().stop(worker)

    def end_call(self, worker: Worker) -> AfterCall:
        with self.lock, contextlib.suppress(OSError):
            return AfterCall(self._send_command(END_CALL, worker.process_id))
        return AfterCall.RETIRE

    def pin(self, worker: Worker, to_server_cores: bool) -> None:
        """Calls that use packages are too slow to gain from it."""

    def _read_report(self, template: Template) -> None:
        channel = Channel(template.control)
        with contextlib.suppress(OSError, EOFError):
            while not self.layers:
                with contextlib.suppress(TimeoutError):  # The supervisor limits the time of the imports.
                    self.layers = json.loads(channel.receive(4096))
        self.reported.set()

    def _start_template(self) -> Template:
        raise OSError("the environment's supervisor has ended")

    def _stop_template(self) -> None:
        if self.template:
            process, control = self.template
            self.template = None
            # No process can leave this group, and its id is not reused until the supervisor is reaped.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            control.close()
            shutil.rmtree(self.temporary_folder, ignore_errors=True)


class EnvironmentLaunchers:
    def __init__(self, memory_bytes: int, disk_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        self.disk_bytes = disk_bytes
        self.lock = threading.Lock()
        self.by_build: dict[Build, EnvironmentLauncher] = {}

    def get(self, build: Build) -> EnvironmentLauncher:
        """Return the build's launcher, which may still be starting. Raises OSError."""
        with self.lock:
            launcher = earlier = self.by_build.get(build)
            if launcher is None or not launcher.is_usable():
                launcher = self.by_build[build] = EnvironmentLauncher(
                    build, self.memory_bytes, self.disk_bytes
                )
            launcher.used_at = time.monotonic()
        if earlier and earlier is not launcher:
            earlier.close()
        return launcher

    def stop_idle(self) -> None:
        """The pool has stopped their idle workers long before."""
        since = time.monotonic() - _IDLE_SECONDS
        with self.lock:
            idle = [each for each in self.by_build.values() if each.used_at < since and not each.workers]
            for launcher in idle:
                del self.by_build[launcher.build]
        for launcher in idle:
            launcher.close()

    def close(self) -> None:
        with self.lock:
            while self.by_build:
                self.by_build.popitem()[1].close()
