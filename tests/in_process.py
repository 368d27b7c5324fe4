"""Toolcrib's application served from a thread of the test process, with real SQLite and sandbox workers."""

import contextlib
import io
import logging
import sqlite3
import threading
from unittest import mock

from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.db import connection

from admin_ui.views import account
from executor.limits.rate_limits import Rate
from executor.telemetry import metrics
from tests.client import Api
from toolcrib import installation, lifecycle, wsgi
from toolcrib.first_start import set_up_once


class InProcessServer:
    """Has the `url`, `port`, `admin` and `sql` of a real server, but no process, log or commands of its own."""

    def __init__(self, port, admin_key):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.admin = Api(self.url, admin_key)

    def sql(self, statement):
        database = sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None, timeout=30)
        with contextlib.closing(database):
            return database.execute(statement).fetchall()


@contextlib.contextmanager
def serve_in_process():
    """Does what `toolcrib serve` does. Use it once in a process, since the product cannot start twice."""
    # All tests sign in from one address, and they are quick enough to reach the product's limit together.
    more_sign_ins = mock.patch.object(account, "ATTEMPTS_PER_ADDRESS", Rate(10_000, "second"))
    with more_sign_ins, metrics.shared_folder():
        installation.prepare()
        with contextlib.redirect_stdout(io.StringIO()):
            admin_key = set_up_once(with_examples=True)
        connection.close()
        # The product would replace the log handlers, with which pytest shows a failed test's tracebacks.
        with mock.patch.object(logging.getLogger(), "handlers", []):
            lifecycle.start()
        with _Server(("127.0.0.1", 0), _Handler) as server:
            server.set_app(_application)
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            yield InProcessServer(server.server_port, admin_key)
            server.shutdown()
        lifecycle.finish()


def _application(environ, start_response):
    def without_connection_header(status, headers, *more):
        """Django's server refuses this header. It reads what is left of a body, so it has no need to close."""
        return start_response(status, [header for header in headers if header[0] != "Connection"], *more)

    del environ["wsgi.file_wrapper"]  # The real server offers none.
    return wsgi.application(environ, without_connection_header)


class _Server(ThreadedWSGIServer):
    request_queue_size = 256


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Logs no request, since the audit log has each call."""
