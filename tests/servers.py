"""Real servers on loopback: Toolcrib, Redis and PostgreSQL."""

import contextlib
import functools
import itertools
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.client import Api
from tests.forking import ForkedCommand
from tests.waiting import wait_for

ROOT = Path(__file__).parent.parent
PASSWORD = "correct horse battery"
SECRET_KEY = "a secret key for tests, which every server of one installation shares"
LAUNCHER = [sys.executable, ROOT / "tests/launcher/manage.py"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_program(name, *folders):
    """Returns the path of a program, or skips the test if it is not installed."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return found or pytest.skip(f"{name} is not installed.")


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def children(process_id, generation=1):
    """Returns the ids of a process's children, or with generation 2 those of their children, and so on."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
    found = [process_id]
    for _ in range(generation):
        found = [child for each in found for child, parent in pairs if parent == each]
    return found


def running_process_ids():
    """Returns the ids of all processes but zombies."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,stat="], capture_output=True, text=True).stdout
    return {int(pid) for pid, state in map(str.split, listing.splitlines()) if state[0] != "Z"}


@contextlib.contextmanager
def frozen(*processes):
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


class Redis:
    def __init__(self, *options):
        self.options = options
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [
            find_program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            *self.options,
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), "Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()


class Postgres:
    def __init__(self):
        self.bin = Path(find_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="toolcrib-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self.numbers = itertools.count()
        self.run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def run(self, name, *arguments):
        command = [self.bin / name, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c max_connections=300"
        options += " -c fsync=off"  # Tests stop PostgreSQL, but never the machine.
        self.run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-w", "-m", "fast")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self, options=""):
        server = f"postgresql://postgres@127.0.0.1:{self.port}"
        name = f"test_{next(self.numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def migrated_database(self):
        """Returns the URL of a new database that has Toolcrib's tables, but no installation yet."""
        return self.new_database(f"TEMPLATE {self._migrated_template}")

    @functools.cached_property
    def _migrated_template(self):
        url = self.new_database()
        _migrate(self.folder, data_dir=self.folder / "toolcrib", database_url=url)
        return url.rpartition("/")[2]

    @contextlib.contextmanager
    def pgbouncer(self, settings, databases=""):
        """Runs a PgBouncer in front of this server, and yields its port. Both arguments are lines of its file."""
        port = free_port()
        path = self.folder / f"pgbouncer-{port}.ini"
        path.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n{databases}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"{settings}\n"
        )
        command = [find_program("pgbouncer", "/usr/sbin"), "--quiet", path]
        with subprocess.Popen(command, user=self.user) as process:
            try:
                wait_for(lambda: is_listening(port), "PgBouncer")
                yield port
            finally:
                process.kill()


def _migrate(folder, **settings):
    site = Site(Path(folder), **settings)
    migrated = site.command("migrate")
    assert migrated.returncode == 0, migrated.stderr
    return site


@functools.cache
def _migrated_sqlite():
    """Returns a database file that has the tables, but no installation yet."""
    with tempfile.TemporaryDirectory() as folder:
        return (_migrate(folder).data / "toolcrib.sqlite3").read_bytes()


def create_migrated_data_folder(folder):
    """Saves a server that starts on this folder the seconds that the migrations take."""
    folder.mkdir(mode=0o700)
    (folder / "toolcrib.sqlite3").touch(mode=0o600)
    (folder / "toolcrib.sqlite3").write_bytes(_migrated_sqlite())


class Site:
    """One installation: a data folder, its settings, and the servers running on it."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.data = folder / "data"
        self.settings = {"data_dir": self.data, "admin_password": PASSWORD} | settings
        self.servers = []
        self.launcher = list(LAUNCHER)
        self.variables = {}
        self.starts_migrated = True  # To save time, `serve` begins with a copy of a migrated database.

    def environment(self, **settings):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TOOLCRIB_", "DJANGO_"))
        }
        own = {f"TOOLCRIB_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        return inherited | own | self.variables

    def command(self, *arguments, environment=None, **settings):
        """Runs a `toolcrib` command to its end. Other keywords are TOOLCRIB_ settings in lower case."""
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            process = self.launch(arguments, settings, stdout, stderr, environment)
            try:
                process.wait(120)
            finally:
                process.kill()
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(process.args, process.returncode, stdout.read(), stderr.read())

    def launch(self, arguments, settings, stdout, stderr, variables=None):
        """Starts a `toolcrib` command, and returns its process."""
        variables = self.variables | (variables or {})
        environment = self.environment(**settings) | variables
        options = {"env": environment, "cwd": self.folder, "stdout": stdout, "stderr": stderr}
        # Python or a library may read any other variable as it loads, which is before the fork.
        only_settings = all(name.startswith("TOOLCRIB_") for name in variables)
        if self.launcher == LAUNCHER and only_settings:
            return ForkedCommand(arguments, **options)
        return subprocess.Popen([*self.launcher, *map(str, arguments)], **options)

    def start(self, command, *arguments, **settings):
        self.servers.append(Server(self, [command, "--port", "0", *arguments], settings))
        return self.servers[-1]

    def serve(self, *arguments, **settings):
        chosen = self.settings | settings
        is_elsewhere = "database_url" in chosen or chosen.get("data_dir") != self.data
        if self.starts_migrated and self.launcher == LAUNCHER and not (is_elsewhere or self.data.exists()):
            create_migrated_data_folder(self.data)
        return self.start("serve", *arguments, **settings).wait_until_ready()

    def worker(self, **settings):
        return self.start("worker", **settings).wait_until_ready()

    def sql(self, statement):
        """Runs SQL directly on the installation's database, bypassing the product."""
        if url := self.settings.get("database_url"):
            database = psycopg.connect(url, autocommit=True)
        else:
            database = sqlite3.connect(self.data / "toolcrib.sqlite3", isolation_level=None, timeout=30)
        with contextlib.closing(database):
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def data_files(self):
        """Returns every file of the data folder, including those in subfolders."""
        files = sorted(path for path in self.data.rglob("*") if path.is_file())
        assert files
        return files

    def stop(self):
        for server in self.servers:
            server.stop()


class Server:
    """A running `toolcrib serve` or `toolcrib worker`."""

    def __init__(self, site, arguments, settings):
        self.site = site
        self.log_file = site.folder / f"server-{len(site.servers)}.log"
        self.log_start = 0
        with self.log_file.open("w") as log:
            self.process = site.launch(arguments, settings, log, log)

    @property
    def log(self):
        return self.log_file.read_text()[self.log_start :]

    def skip_log_so_far(self):
        """Leaves what earlier tests logged out of `log` and `events`."""
        self.log_start = self.log_file.read_text().rfind("\n") + 1

    def wait_until_ready(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"running at (\S+)\n", self.log)

        self.url = wait_for(announced, "the server")[1]
        self.port = int(self.url.rpartition(":")[2])
        if found := re.search(r"API key: +(\S+)", self.log):
            self.site.admin_key = found[1]
        return self

    @property
    def admin(self):
        return Api(self.url, getattr(self.site, "admin_key", None))

    def sql(self, statement):
        return self.site.sql(statement)

    @property
    def events(self):
        """The JSON lines of the log, parsed."""
        return [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]

    def descendants(self):
        return {*children(self.process.pid), *self.templates(), *self.sandbox_workers()}

    def templates(self):
        """Returns the ids of the template processes, from which sandbox workers are forked."""
        return children(self.process.pid, generation=2)

    def sandbox_workers(self):
        return set(children(self.process.pid, generation=3))

    def kill(self):
        for process in (*children(self.process.pid), self.process.pid):
            os.kill(process, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(60)
