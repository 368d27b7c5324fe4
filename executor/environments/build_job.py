"""One build's log and limits, and the programs that it runs."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import printable

_MAX_LOG_LINES = 500
_MAX_LINE_CHARACTERS = 1000
_MAX_LINE_BYTES = 2**16
_MEASURE_EVERY_SECONDS = 1
# An index's credentials may be in the user, the path or the query of its address, so only the host is kept.
_ADDRESS = re.compile(r"\b([a-z][a-z0-9+]{1,15}://)(?:\S*@)?([^\s/?#`'\")]*)[^\s`]*?(?=[`'\").,:]*(?:\s|$))")

_running: set[int] = set()  # The process groups of the programs that run now.
_shutdown = Deadline(float("inf"))


class BuildFailed(Exception):
    """Its text tells whoever manages the environment why."""


class BuildCancelled(Exception):
    """The build is no longer wanted, or this process is ending."""


class BuildJob:
    def __init__(self) -> None:
        self.deadline = Deadline(config.build_seconds, _shutdown)
        self._lines: deque[str] = deque(maxlen=_MAX_LOG_LINES)

    @property
    def log(self) -> str:
        return "\n".join(self._lines.copy())

    def say(self, line: str) -> str:
        """Add a line to the log, and return it as it is logged."""
        line = printable(_ADDRESS.sub(r"\1\2", line.rstrip()), _MAX_LINE_CHARACTERS)
        self._lines.append(line)
        return line

    def check_time(self) -> None:
        if self.deadline.cancelled:
            raise BuildCancelled
        if self.deadline.passed:
            raise BuildFailed(
                f"The build took longer than {config.build_seconds:,} s (TOOLCRIB_BUILD_SECONDS)."
            )

    def check_size(self, folder: Path) -> None:
        if _size_of(folder) > config.max_build_mb * 2**20:
            raise BuildFailed(
                f"The packages take more than {config.max_build_mb:,} MB (TOOLCRIB_MAX_BUILD_MB)."
            )

    def run(
        self, command: Sequence[str | Path], *, variables: Mapping[str, str], cwd: Path, writes_to: Path
    ) -> str | None:
        """Run a program within the limits, and log what it prints. If it fails, return the end of that."""
        self.check_time()
        with subprocess.Popen(
            command,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process:
            assert process.stdout
            _running.add(process.pid)
            try:
                last_lines = self._follow(process.stdout.fileno(), writes_to)
            except BaseException:
                _kill(process.pid)
                raise
            finally:
                _running.discard(process.pid)
        self.check_time()
        if process.returncode == 0:
            return None
        return "\n".join(last_lines).strip() or f"It ended with status {process.returncode}."

    def _follow(self, output: int, writes_to: Path) -> deque[str]:
        last_lines: deque[str] = deque(maxlen=20)
        unfinished = b""
        measured_at = time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while True:
                self.check_time()
                if time.monotonic() - measured_at > _MEASURE_EVERY_SECONDS:
                    self.check_size(writes_to)
                    measured_at = time.monotonic()
                if not selector.select(0.1):
                    continue
                chunk = os.read(output, _MAX_LINE_BYTES)
                *lines, unfinished = (unfinished[:_MAX_LINE_BYTES] + (chunk or b"\n")).split(b"\n")
                last_lines += [self.say(line.decode(errors="replace")) for line in lines if line.strip()]
                if not chunk:
                    return last_lines


def stop_all() -> None:
    """Cancel every build of this process, so that no program outlives it."""
    _shutdown.cancel()
    for group in list(_running):
        _kill(group)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _size_of(folder: Path) -> int:
    """uv links installed files to those in its cache, so each inode counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # uv may just have moved it.
                status = os.lstat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
