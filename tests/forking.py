"""Starts `toolcrib` commands through launcher/fork_server.py, which saves each about a second."""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

_lock = threading.Lock()
_control = None


def _start_fork_server(environment):
    """Returns a socket to a new fork server, which ends when that is closed."""
    control, its_end = socket.socketpair()
    with its_end:
        process = subprocess.Popen(
            [sys.executable, Path(__file__).parent / "launcher/fork_server.py", str(its_end.fileno())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[its_end.fileno()],
        )
    atexit.register(process.wait)
    atexit.register(control.close)
    return control


class ForkedCommand:
    """A running command. It has the parts of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, *, env, cwd, stdout, stderr):
        global _control
        self.args = [str(argument) for argument in arguments]
        self.returncode = None
        connection, its_end = socket.socketpair()
        with _lock, its_end:
            _control = _control or _start_fork_server(env)
            socket.send_fds(_control, [b"\0"], [its_end.fileno(), stdout.fileno(), stderr.fileno()])
        with connection:
            connection.sendall(json.dumps([self.args, env, str(cwd)]).encode() + b"\n")
            reports = connection.makefile()
        self.pid = int(reports.readline())
        self._waiter = threading.Thread(target=self._read_exit_code, args=[reports], daemon=True)
        self._waiter.start()

    def _read_exit_code(self, reports):
        with reports:
            self.returncode = int(reports.readline())

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._waiter.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
