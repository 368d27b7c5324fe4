"""The operating system's confinement alone: unrestricted code in a worker, aimed only at what the test made."""

import json
import os
import socket
import subprocess
import sys

import pytest

from executor.core.deadline import Deadline
from executor.sandbox.launcher import Launcher

DENIED = {"error": "PermissionError"}


@pytest.fixture
def attempt(monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", "hunter2")
    launcher = Launcher(256 * 2**20, "tests.unrestricted_worker")
    worker = launcher.start(cpu_seconds=30)

    def evaluate(expression):
        worker.channel.send(expression.encode())
        return json.loads(worker.channel.receive(2**20, Deadline(30)))

    try:
        if missing := {layer: why for layer, why in worker.layers.items() if why}:
            pytest.skip(f"This machine lacks layers of the sandbox: {missing}")
        yield evaluate
    finally:
        launcher.close()


def test_the_code_really_is_unrestricted(attempt):
    assert attempt("().__class__.__base__") == {"value": "<class 'object'>"}
    assert attempt("len(open(os.__file__).read(5))") == {"value": "5"}


def test_cannot_read_or_change_files(attempt, tmp_path):
    secret = tmp_path / "secret.txt"
    secret.write_text("private")
    for expression in (
        f"open('{secret}').read()",
        f"os.listdir('{tmp_path}')",
        f"open('{secret}', 'w')",
        f"open('{tmp_path}/new', 'x')",
        f"os.unlink('{secret}')",
        f"os.chmod('{secret}', 0o777)",
        f"os.truncate('{secret}', 0)",
    ):
        assert attempt(expression) == DENIED, expression
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("secret.txt", "private")]


def test_cannot_reach_a_listener(attempt):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert attempt(f"socket.socket().connect({listener.getsockname()})") == DENIED
        assert attempt("socket.socket(socket.AF_UNIX)") == DENIED
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_cannot_start_a_process(attempt, tmp_path):
    command = [sys.executable, "-c", f"open('{tmp_path}/ran', 'w')"]
    for expression in (f"subprocess.run({command})", "os.fork()", f"os.execv({command[0]!r}, {command})"):
        assert attempt(expression) == DENIED, expression
    assert not list(tmp_path.iterdir())


def test_cannot_signal_another_process(attempt):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert attempt(f"os.kill({bystander.pid}, 9)") == DENIED
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


def test_cannot_see_the_servers_environment(attempt):
    assert attempt("dict(os.environ)") == {"value": "{}"}
    assert attempt(f"open('/proc/{os.getpid()}/environ').read()") == DENIED


def test_holds_nothing_of_the_server(attempt):
    assert attempt("[name for name in os.sys.modules if name.startswith(('django', 'registry'))]") == {
        "value": "[]"
    }
    assert attempt("sum(os.path.exists(descriptor) for descriptor in range(3, 256))") == {"value": "1"}


def test_cannot_raise_its_limits(attempt):
    assert attempt("bytearray(300 * 2**20)") == {"error": "MemoryError"}
    assert "error" in attempt("__import__('resource').setrlimit(9, (-1, -1))")
