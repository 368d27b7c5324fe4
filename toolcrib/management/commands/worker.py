"""`toolcrib worker`."""

import socket
import threading
from argparse import ArgumentParser
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from django.core.handlers.wsgi import WSGIRequest
from django.core.management import CommandError

from administration.monitoring import readiness
from executor.core.config import config
from executor.core.errors import Failure
from executor.kinds.functions import discovery
from executor.storage.group_commit import release_connection
from gateway import health, http
from toolcrib import lifecycle, server
from toolcrib.management.long_running import LongRunningCommand


class Command(LongRunningCommand):
    help = "Run long calls, as a Celery worker on TOOLCRIB_BROKER_URL."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help="The address for --port (default: 127.0.0.1)."
        )
        parser.add_argument("--port", type=int, help="Answer /healthz, /readyz and /metrics on this port.")

    def handle(self, *, host: str, port: int | None, **options: Any) -> None:
        if not config.broker_url:
            raise CommandError(
                "Set TOOLCRIB_BROKER_URL, here and on the servers. Without it, they run long calls themselves."
            )
        from celery import signals

        from executor.background.broker import application, queue_name

        self.check_sandbox_and_redis()
        discovery.functions()  # A module that cannot be imported stops the start.
        release_connection()
        readiness.optional_checks.remove("broker")
        lifecycle.start()
        ready = "The worker is ready."
        if port is not None:
            ready = f"The worker is running at {_start_health_server(*self.claim_port(host, port))}"
        # Celery leaves the logging alone if this signal has any receiver.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_ready.connect(lambda **_: print(ready, flush=True), weak=False)
        signals.worker_shutting_down.connect(lambda **_: lifecycle.begin_draining(), weak=False)
        worker = application.Worker(
            queues=[queue_name()],
            pool_cls="threads",
            concurrency=config.long_call_threads,
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        try:
            worker.start()
        finally:
            lifecycle.finish()
        if worker.exitcode:
            raise SystemExit(worker.exitcode)


def _health_application(environ: dict[str, Any], start_response: Any) -> list[bytes]:
    view = health.ROUTES.get(environ["PATH_INFO"])
    not_found = Failure("not_found", f"A worker answers only {', '.join(health.ROUTES)}.")
    response = view(WSGIRequest(environ)) if view else http.failure_response(not_found)
    start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
    return [response.content]


def _start_health_server(host: str, port: int) -> str:
    """Answer the health and metrics routes on a background thread, and return the server's URL."""

    class Listener(ThreadingMixIn, WSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        daemon_threads = True

    class Handler(WSGIRequestHandler):
        timeout = 10

        def log_message(self, *_: Any) -> None:
            pass

    listener = Listener((host, port), Handler)
    listener.set_app(_health_application)
    threading.Thread(target=listener.serve_forever, name="probes", daemon=True).start()
    return server.address_of(host, port)
