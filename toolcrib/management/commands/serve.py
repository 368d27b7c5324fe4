from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import connection

from executor import status
from executor.actions.sync import sync_functions
from executor.catalog import link_for
from executor.config import config
from executor.lanes import close_lanes
from executor.sandbox import session
from registry.models import Tool
from toolcrib import server
from toolcrib.data_folder import DATA_DIR
from toolcrib.first_start import Welcome, set_up_once
from toolcrib.management.base import ToolcribCommand

_EXAMPLE_CALL = """/add/invoke -H "Content-Type: application/json" -d '{"arguments": {"a": 2, "b": 3}}'"""


class Command(ToolcribCommand):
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
        if workers < 1 or not 0 <= port <= 65535:
            raise CommandError("--workers must be at least 1, and --port between 0 and 65535.")
        try:
            host, port = server.claim_port(host, port)
        except OSError as error:
            raise CommandError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
        self.report_weak_parts()
        sync_functions()
        welcome = set_up_once(with_examples=not no_examples)
        shown = server.reachable_host(host)
        banner = _banner(f"http://[{shown}]:{port}" if ":" in shown else f"http://{shown}:{port}", welcome)
        # The server processes are forked from this one, and must share nothing that is open.
        session.shut_down()
        close_lanes()
        link_for.cache_clear()
        connection.close()
        if connection.vendor == "postgresql":
            connection.close_pool()  # type: ignore[attr-defined]
        server.serve(host, port, workers, lambda: print(banner, flush=True))

    def report_weak_parts(self) -> None:
        missing = [f"{part.name}: {part.note}" for part in status.sandbox_parts() if not part.healthy]
        if missing and config.require_confinement:
            raise CommandError(f"TOOLCRIB_REQUIRE_CONFINEMENT is set, but: {' '.join(missing)}")
        for weakness in missing:
            self.stderr.write(f"The sandbox is weaker than it should be. {weakness}")
        status.storage_parts()  # Logs a warning if Redis does not answer.


def _banner(address: str, welcome: Welcome | None) -> str:
    if welcome is None:
        return (
            f"Toolcrib is running at {address}\n(For a new key or password: toolcrib key, toolcrib password.)"
        )
    request = _EXAMPLE_CALL if Tool.objects.named("add").exists() else ""
    return f"""
Toolcrib is running at {address}

  User:      admin
  Password:  {welcome.password or "the one that you set"}
  API key:   {welcome.key}
  Data:      {DATA_DIR}

The password and the key are shown only now. Try:

  curl -H "Authorization: Bearer {welcome.key}" {address}/api/v1/tools{request}
"""
