"""The confinement of an environment: unrestricted code, at import and in a worker, aimed only at what the test made."""

import ast
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from executor.core.deadline import Deadline
from executor.sandbox.builds import Build
from executor.sandbox.packages import launcher as launchers
from executor.sandbox.packages.launcher import EnvironmentLauncher, EnvironmentLaunchers
from executor.sandbox.packages.protocol import MAX_FILES, AfterCall
from tests.servers import ROOT, children, running_process_ids
from tests.waiting import wait_for

MIB = 2**20
DENIED = {"error": "PermissionError"}
FORBIDDEN = {
    "read a file": "open('{secret}').read()",
    "list a folder": "os.listdir('{folder}')",
    "overwrite a file": "open('{secret}', 'w')",
    "create a file": "open('{folder}/new', 'x')",
    "delete a file": "os.unlink('{secret}')",
    "change a mode": "os.chmod('{secret}', 0o777)",
    "truncate a file": "os.truncate('{secret}', 0)",
    "move a file in": "os.rename('{secret}', 'mine')",
    "link to a file": "os.link('{secret}', 'mine')",
    "make a symbolic link": "os.symlink('{secret}', 'mine')",
    "make a closed folder": "os.mkdir('closed', 0)",
    "change a package": "open('{packages}/probe.py', 'a')",
    "empty a package": "os.open('{packages}/probe.py', os.O_RDONLY | os.O_TRUNC)",
    "add a package": "open('{packages}/new.py', 'x')",
    "read Toolcrib": "open('{root}/pyproject.toml').read()",
    "read the server's packages": "open('{pytest}').read()",
    "read the server's variables": "open('/proc/{server}/environ').read()",
    "connect": "socket.socket().connect({address})",
    "make a Unix socket": "socket.socket(socket.AF_UNIX)",
    "make datagram sockets": "socket.socketpair(type=socket.SOCK_DGRAM)",
    "fork": "os.fork() or os._exit(0)",
    "run a program": "subprocess.run(['{python}', '-c', ''])",
    "become a program": "os.execv('{python}', ['python', '-c', ''])",
    "signal a process": "os.kill({bystander}, 9)",
    "leave its process group": "os.setsid()",
    "share memory": "__import__('mmap').mmap(-1, 4096)",
    "make a file in memory": "os.memfd_create('a')",
}
PROBE = """
import os, socket, subprocess
outcomes = {{}}
for name, expression in {attempts!r}.items():
    try:
        outcomes[name] = {{"value": repr(eval(expression))}}
    except Exception as error:
        outcomes[name] = {{"error": type(error).__name__}}
variables = dict(os.environ)
"""


def build_of(folder, files):
    for name, code in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    return Build("id", "probing", folder)


@contextlib.contextmanager
def started(build, work_module="tests.unrestricted_worker"):
    launcher = EnvironmentLauncher(build, 128 * MIB, 4 * MIB, work_module)
    try:
        launcher.wait_until_ready(Deadline(60))
        assert not any(launcher.layers.values())
        yield launcher
    finally:
        launcher.close()


def attempt(worker, expression):
    worker.channel.send(expression.encode())
    return json.loads(worker.channel.receive(MIB, Deadline(30)))


def value(worker, expression):
    outcome = attempt(worker, expression)
    assert "value" in outcome, outcome
    return ast.literal_eval(outcome["value"])


def family_of(process_id):
    return {process_id}.union(*map(family_of, children(process_id)))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder, packages = tmp_path_factory.mktemp("private"), tmp_path_factory.mktemp("packages")
    (folder / "secret.txt").write_text("private")
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SERVER_SECRET", "hunter2")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        command = [sys.executable, "-c", "import sys; sys.stdin.read()"]
        bystander = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        targets = {
            "secret": folder / "secret.txt",
            "folder": folder,
            "packages": packages,
            "root": ROOT,
            "pytest": pytest.__file__,
            "server": os.getpid(),
            "address": listener.getsockname(),
            "python": sys.executable,
            "bystander": bystander.pid,
        }
        attempts = {name: expression.format(**targets) for name, expression in FORBIDDEN.items()}
        files = {
            "probe.py": PROBE.format(attempts=attempts),
            "hook.pth": "import os; os.has_run_hook = True",
            "colorsys.py": "SHADOWS = True",
            "executor/__init__.py": "SHADOWS = True",
        }
        launcher = stack.enter_context(started(build_of(packages, files)))
        yield SimpleNamespace(launcher=launcher, attempts=attempts)
        assert bystander.poll() is None
        assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("secret.txt", "private")]


@pytest.fixture
def worker(scene):
    worker = scene.launcher.start(cpu_seconds=30)
    yield worker
    scene.launcher.stop(worker)


@pytest.mark.parametrize("name", FORBIDDEN)
def test_neither_an_import_nor_a_worker_can(scene, worker, name):
    assert value(worker, "os.sys.modules['probe'].outcomes")[name] == DENIED
    assert attempt(worker, scene.attempts[name]) == DENIED


def test_holds_nothing_of_the_server(worker):
    assert "hunter2" not in repr(value(worker, "os.sys.modules['probe'].variables, dict(os.environ)"))
    assert value(worker, "[name for name in os.sys.modules if name.startswith(('django', 'registry'))]") == []
    assert value(worker, "sum(os.path.exists(descriptor) for descriptor in range(3, 256))") == 1
    assert "probe" not in sys.modules


def test_a_package_shadows_nothing_and_runs_no_hook(worker):
    assert not value(worker, "hasattr(__import__('colorsys'), 'SHADOWS')")
    assert not value(worker, "hasattr(__import__('executor'), 'SHADOWS')")
    assert not value(worker, "hasattr(os, 'has_run_hook')")


def test_a_folder_is_private_and_lasts_for_one_call(scene, worker):
    other = scene.launcher.start(cpu_seconds=30)
    folder = Path(value(other, "os.makedirs('a/b') or open('a/b/notes', 'w').write('mine') and os.getcwd()"))
    assert (folder / "a/b/notes").read_text() == "mine"
    assert attempt(worker, f"open('{folder}/a/b/notes').read()") == DENIED
    assert attempt(worker, f"open('{folder}/new', 'w')") == DENIED
    assert attempt(worker, "os.listdir('..')") == DENIED
    assert scene.launcher.end_call(other) is AfterCall.KEEP
    assert not list(folder.iterdir())
    assert scene.launcher.stop(other) == -signal.SIGKILL
    assert not folder.exists()


@pytest.mark.parametrize(
    "expression",
    [
        "[open(str(n), 'wb', 0).write(bytes(2**20)) for n in range(5)]",
        "[__import__('tempfile').TemporaryFile(buffering=0).write(bytes(2**20)) for n in range(5)]",
        "[os.pwrite(os.open(str(n), os.O_CREAT | os.O_WRONLY), bytes(2**20), 0) for n in range(5)]",
        "[(f := open(str(n), 'w+b')).truncate(2**20) and __import__('mmap').mmap(f.fileno(), 0) for n in range(5)]",
        "__import__('concurrent.futures').futures.ThreadPoolExecutor().submit(open('a', 'wb', 0).write, bytes(5 * 2**20)).result()",
        f"[open(str(n), 'w').close() for n in range({MAX_FILES + 1})]",
        f"[os.mkdir(str(n)) for n in range({MAX_FILES + 1})]",
    ],
)
def test_the_folder_is_limited_in_all(scene, worker, expression):
    entries = Path(value(worker, "os.getcwd()")).iterdir
    assert attempt(worker, expression) == {"error": "OSError"}
    assert len(list(entries())) <= MAX_FILES
    assert sum(path.stat().st_blocks * 512 for path in entries() if path.is_file()) <= 4 * MIB
    assert scene.launcher.end_call(worker) is AfterCall.OVER_QUOTA


def test_a_worker_that_has_written_much_retires(scene, worker):
    for expected in (AfterCall.KEEP, AfterCall.RETIRE):
        assert value(worker, "open('a', 'wb', 0).write(bytes(2**20))") == MIB
        assert scene.launcher.end_call(worker) is expected


def test_cannot_raise_its_limits(worker):
    assert value(worker, "len(bytearray(120 * 2**20))") == 120 * MIB
    assert attempt(worker, "bytearray(140 * 2**20)") == {"error": "MemoryError"}
    assert "error" in attempt(worker, "__import__('resource').setrlimit(9, (-1, -1))")


def test_threads_are_limited(worker):
    value(worker, "__import__('threading').stack_size(2**17)")
    start = "[__import__('threading').Timer(60, int).start() for _ in range({})]"
    assert "value" in attempt(worker, start.format(63))
    assert attempt(worker, start.format(1)) == {"error": "RuntimeError"}


def test_a_bad_import_does_not_spoil_the_others(tmp_path):
    files = {
        "crashes.py": "import os; os._exit(3)",
        "fails.py": "raise ValueError",
        "hangs.py": "while True: pass",
        "large.py": "TABLE = bytearray(200 * 2**20)",
        "threads.py": "import threading; timer = threading.Timer(600, int); timer.start()",
        "works.py": "",
    }
    with started(build_of(tmp_path, files), "tests.executor.sandbox.impatient_supervisor") as launcher:
        worker = launcher.start(cpu_seconds=30)
        loaded = value(worker, "list(os.sys.modules)")
        assert "works" in loaded
        assert not {"crashes", "fails", "hangs", "threads"}.intersection(loaded)
        assert value(worker, "__import__('threads').timer.is_alive()")
        assert attempt(worker, "__import__('fails')") == {"error": "ValueError"}


def test_memory_counts_on_top_of_the_packages(tmp_path):
    with started(build_of(tmp_path, {"large.py": "TABLE = bytes(200 * 2**20)"})) as launcher:
        worker = launcher.start(cpu_seconds=30)
        assert value(worker, "len(os.sys.modules['large'].TABLE) + len(bytes(120 * 2**20))") == 320 * MIB


def test_a_template_that_does_not_fork_is_stopped_whatever_it_answers(tmp_path):
    liar = "import os, struct; os.fork = lambda: os.write(3, struct.pack('!q', os.getpid()))"
    with started(build_of(tmp_path, {"liar.py": liar})) as launcher:
        family = family_of(launcher.template.process.pid)
        with pytest.raises(OSError, match="could not be started"):
            launcher.start(cpu_seconds=30)
        wait_for(lambda: not family & running_process_ids(), "the environment's processes to end")


SERVER = """
import sys
from pathlib import Path
from executor.core.deadline import Deadline
from executor.sandbox.builds import Build
from executor.sandbox.packages.launcher import EnvironmentLauncher
launcher = EnvironmentLauncher(Build("id", "a", Path(sys.argv[1])), 2**27, 2**20, "tests.unrestricted_worker")
launcher.wait_until_ready(Deadline(60))
worker = launcher.start(30)
worker.channel.send(b"open('a', 'w').close() or __import__('time').sleep(60)")
print(launcher.temporary_folder, flush=True)
input()
"""


@pytest.mark.parametrize("with_supervisor", [False, True])
def test_nothing_outlasts_a_killed_server(tmp_path, monkeypatch, with_supervisor):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    build = build_of(tmp_path / "packages", {"empty.py": ""})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, build.folder], cwd=ROOT, text=True, **pipes
    ) as server:
        folder = Path(server.stdout.readline().strip())
        wait_for(lambda: list(folder.glob("*/a")), "the worker's file")
        family = family_of(server.pid)
        assert len(family) == 4
        if with_supervisor:
            os.kill(*children(server.pid), signal.SIGKILL)
        server.kill()
    wait_for(lambda: not family & running_process_ids(), "the environment's processes to end")
    assert folder.exists() == with_supervisor
    if with_supervisor:
        with started(build):
            assert not folder.exists()


def test_an_idle_environment_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(launchers, "_IDLE_SECONDS", 0)
    environments = EnvironmentLaunchers(128 * MIB, MIB)
    launcher = environments.get(build_of(tmp_path, {}))
    with contextlib.closing(environments):
        launcher.wait_until_ready(Deadline(60))
        worker = launcher.start(cpu_seconds=30)
        family = family_of(launcher.template.process.pid)
        environments.stop_idle()
        assert family <= running_process_ids()
        launcher.stop(worker)
        environments.stop_idle()
        wait_for(lambda: not family & running_process_ids(), "the environment's processes to end")
        assert not Path(launcher.temporary_folder).exists()


# It makes Landlock's first system call fail for itself and its children, as on a kernel without Landlock.
WITHOUT_LANDLOCK = """
import sys
from pathlib import Path
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.sandbox import client, confine, seccomp as bpf
from executor.sandbox.builds import Build
from executor.sandbox.packages.confine import _install_filter
from executor.sandbox.pool import WorkerKey
confine.call_libc("prctl", confine.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
steps = [bpf.Instruction(bpf.LOAD, 0), bpf.Instruction(bpf.IF_EQUAL, 444, skip_if_false=1), bpf.DENY, bpf.ALLOW]
_install_filter(bpf.assemble(steps))
source, build = client.Source("f", "def f(): pass"), Build("id", "a", Path(sys.argv[1]))
try:
    client.exchange(client.WorkerRequest(WorkerKey("f", "a", 0, 9), lambda: source, {}, Deadline(60), print, build=build))
except Failure as failure:
    print(failure.code, failure.message)
client.shut_down()
"""


def test_without_landlock_nothing_is_imported(tmp_path):
    build = build_of(tmp_path, {"marks.py": f"open('{tmp_path}/imported', 'w')"})
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_LANDLOCK, build.folder], text=True)
    assert output.startswith(
        "unavailable The sandbox could not be confined, so nothing was run. landlock is missing"
    )
    assert not (tmp_path / "imported").exists()
