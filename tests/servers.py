"""Real servers on loopback: Toolcrib, Redis and PostgreSQL."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from tests.client import Api

ROOT = Path(__file__).parent.parent
PASSWORD = "correct horse battery"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.02)
    return found


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return found or pytest.skip(f"{name} is not installed.")


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def children(process_id):
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = (map(int, line.split()) for line in listing.splitlines())
    return [child for child, parent in pairs if parent == process_id]


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), "Redis")

    def stop(self):
        self.process.kill()
        self.process.wait()


class Postgres:
    def __init__(self):
        self.bin = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="toolcrib-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port, self.numbers = free_port(), itertools.count()
        self.run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def run(self, name, *arguments):
        command = [self.bin / name, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -c max_connections=300"
        self.run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-w", "-m", "fast")

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        server, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"test_{next(self.numbers)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class Site:
    """One installation: a data folder, its settings, and the servers running on it."""

    def __init__(self, folder, **settings):
        self.folder = folder
        self.data = folder / "data"
        self.settings = {"data_dir": self.data, "admin_password": PASSWORD} | settings
        self.servers = []

    def environment(self, **settings):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TOOLCRIB_", "DJANGO_"))
        }
        own = {f"TOOLCRIB_{name.upper()}": str(value) for name, value in (self.settings | settings).items()}
        return inherited | own

    def command(self, *arguments, environment=None, **settings):
        command = [sys.executable, ROOT / "manage.py", *map(str, arguments)]
        environment = self.environment(**settings) | (environment or {})
        return subprocess.run(
            command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120
        )

    def serve(self, *arguments, **settings):
        server = Server(self, arguments, settings)
        self.servers.append(server)
        server.wait_until_ready()
        if found := re.search(r"API key: +(\S+)", server.log):
            self.admin_key = found[1]
        server.admin = Api(server.url, getattr(self, "admin_key", None))
        return server

    def sql(self, statement):
        """Behind the product's back."""
        if url := self.settings.get("database_url"):
            database = psycopg.connect(url, autocommit=True)
        else:
            database = sqlite3.connect(self.data / "toolcrib.sqlite3", isolation_level=None, timeout=30)
        with contextlib.closing(database):
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def stop(self):
        for server in self.servers:
            server.stop()


class Server:
    def __init__(self, site, arguments, settings):
        self.site = site
        self.log_file = site.folder / f"server-{len(site.servers)}.log"
        command = [sys.executable, ROOT / "manage.py", "serve", "--port", "0", *arguments]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                command, env=site.environment(**settings), cwd=site.folder, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_until_ready(self):
        def announced():
            assert self.process.poll() is None, self.log
            return re.search(r"running at (\S+)\n", self.log)

        self.url = wait_for(announced, "the server")[1]
        self.port = int(self.url.rpartition(":")[2])

    def templates(self):
        return [template for web in children(self.process.pid) for template in children(web)]

    def sandbox_workers(self):
        return {worker for template in self.templates() for worker in children(template)}

    def kill(self):
        for process in (*children(self.process.pid), self.process.pid):
            os.kill(process, signal.SIGKILL)
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(60)
