"""A MariaDB server on loopback. With TEST_MYSQLD set to the path of MySQL's `mysqld`, it is that instead."""

import contextlib
import getpass
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from tests.databases import SETUP, database_at
from tests.servers import find_program, free_port
from tests.waiting import wait_for

MYSQLD = os.environ.get("TEST_MYSQLD")
_SMALL_AND_QUICK = [
    "--innodb-buffer-pool-size=16M",
    "--innodb-redo-log-capacity=8M" if MYSQLD else "--innodb-log-file-size=8M",
    "--innodb-flush-log-at-trx-commit=2",  # A commit survives the process, though not the machine.
    "--innodb-use-native-aio=0",
    *(["--mysqlx=0", "--skip-log-bin", "--secure-file-priv="] if MYSQLD else ["--debug-no-sync"]),
]


class MariaDB:
    def __init__(self):
        self.program = MYSQLD or find_program("mariadbd", "/usr/sbin")
        self.folder = Path(tempfile.mkdtemp(prefix="toolcrib-mariadb-"))
        self.port = free_port()
        self.numbers = itertools.count()
        self.options = ["--no-defaults", f"--datadir={self.folder}/data", *_SMALL_AND_QUICK]
        if MYSQLD:
            install = [MYSQLD, *self.options, "--initialize-insecure"]
        else:
            install = [find_program("mariadb-install-db"), *self.options, "--skip-test-db"]
            install += ["--auth-root-authentication-method=normal", "--skip-name-resolve"]
        subprocess.run([*install, f"--user={getpass.getuser()}"], check=True, capture_output=True)
        self.start()

    def start(self, *options):
        place = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.folder}/socket"]
        files = [f"--log-error={self.folder}/log", f"--tmpdir={self.folder}", f"--user={getpass.getuser()}"]
        command = [self.program, *self.options, *place, *files, "--character-set-server=utf8mb4", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_for(self._answers, "MariaDB")

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(pymysql.OperationalError), self.connect():
            return True
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder)

    def connect(self, database=None):
        return pymysql.connect(
            unix_socket=f"{self.folder}/socket",
            user="root",
            database=database,
            autocommit=True,
            ssl_disabled=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def execute(self, script, database=None):
        """Runs statements as root, and returns the rows of the first."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(script)
            rows = list(cursor.fetchall())
            while cursor.nextset():
                pass
            return rows

    def new_database(self, api, setup=SETUP, **fields):
        """Returns a new database with a connection to it, as `database_at` does."""
        name = f"test_{next(self.numbers)}"
        self.execute(f"CREATE DATABASE {name}; USE {name}; {setup}")
        url = f"mysql://root@127.0.0.1:{self.port}/{name}"
        return database_at(api, url, lambda script: self.execute(script, name), **fields)


@pytest.fixture(scope="session")
def mariadb():
    server = MariaDB()
    yield server
    server.remove()
