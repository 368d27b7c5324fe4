"""Runs manage.py in forked processes, which need not import Django and the other libraries again.

Only libraries are loaded ahead. Each process imports the product itself, and reads its own settings.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
from pathlib import Path

# Every server loads these, so a test can still see that another library is imported only on first use.
LIBRARIES = """
cryptography.fernet django.contrib.admin django.contrib.auth.hashers django.contrib.postgres.fields
django.core.management.commands.migrate django.core.wsgi django.db.backends.sqlite3.base django.test
environ granian httpcore2 jsonschema jsonschema_rs psycopg requests whitenoise.middleware yaml
""".split()  # noqa: SIM905


def reap_children(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def wait_for_request(control):
    """Returns only in a forked process, with the descriptors of a connection, a stdout and a stderr."""
    signal.signal(signal.SIGCHLD, reap_children)
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def fork_and_report(connection):
    """Returns only in a new process. Its parent sends the test its id, and later its exit code."""
    if process_id := os.fork():
        try:
            connection.sendall(b"%d\n" % process_id)
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]))
        finally:
            os._exit(0)


def main():
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()  # Otherwise each process's garbage collector would touch, and so copy, every shared page.
    with socket.socket(fileno=int(sys.argv[1])) as control:
        descriptor, *outputs = wait_for_request(control)
    with socket.socket(fileno=descriptor) as connection, connection.makefile() as lines:
        arguments, environment, folder = json.loads(lines.readline())
        fork_and_report(connection)
    for number, output in enumerate(outputs, 1):
        os.dup2(output, number)
        os.close(output)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_path(str(Path(__file__).with_name("manage.py")), run_name="__main__")


if __name__ == "__main__":
    main()
