"""`toolcrib serve`."""

import gc
import importlib
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import Error, connection

from administration.actions.sync import sync_functions
from executor.catalog.connections import forget_open_connections
from executor.connections.mcp.connection import close_sessions
from executor.sandbox import client
from executor.storage import django_adapter
from executor.storage.group_commit import close_connections
from executor.telemetry import logs
from registry.models import Tool
from toolcrib import server
from toolcrib.first_start import set_up_once
from toolcrib.management.long_running import LongRunningCommand

_EXAMPLE_CALL = """/add/invoke -H "Content-Type: application/json" -d '{"arguments": {"a": 2, "b": 3}}'"""


class Command(LongRunningCommand):
    help = "Run the server."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--host", default="127.0.0.1", help="The address to listen on (default: 127.0.0.1)."
        )
        parser.add_argument("--port", type=int, default=8000, help="Default: 8000. With 0, any free port.")
        parser.add_argument("--workers", type=int, default=1, help="Server processes; one per core at most.")
        parser.add_argument(
            "--no-examples", action="store_true", help="Add no example tools on the first start."
        )

    def handle(self, *, host: str, port: int, workers: int, no_examples: bool, **options: Any) -> None:
        if workers < 1:
            raise CommandError("--workers must be at least 1.")
        host, port = self.claim_port(host, port)
        self.check_sandbox_and_redis()
        sync_functions()
        importlib.import_module("toolcrib.wsgi")  # Loaded before the fork, so the server processes share it.
        logs.use_json()  # That import made Django reset the logging.
        try:
            first_key = set_up_once(with_examples=not no_examples)
        except Error as error:
            raise CommandError(
                f"The database cannot be used: {error}\n"
                "If the next start prints a password and a key, use those and not any above."
            ) from None
        banner = _banner(server.address_of(host, port), first_key)
        _prepare_to_fork()
        server.serve(host, port, workers, lambda: print(banner, flush=True))


def _prepare_to_fork() -> None:
    """Server processes that are forked from this one must share nothing that is open."""
    client.shut_down()
    close_connections()
    close_sessions()
    forget_open_connections()
    connection.close()
    django_adapter.close_pool()
    gc.freeze()  # Otherwise each one's garbage collector would touch, and so copy, every shared page.


def _banner(address: str, first_key: str | None) -> str:
    running = f"Toolcrib is running at {address}\n"
    if first_key is None:
        return f"{running}(For a new key or password: toolcrib key, toolcrib password.)"
    request = _EXAMPLE_CALL if Tool.objects.named("add").exists() else ""
    return f'{running}\n  curl -H "Authorization: Bearer {first_key}" {address}/api/v1/tools{request}\n'
