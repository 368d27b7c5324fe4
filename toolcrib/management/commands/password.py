"""`toolcrib password`."""

import secrets
from argparse import ArgumentParser
from typing import Any

from administration.actions import access
from registry.identity import COMMAND_LINE
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Give someone a new password for the browser, and print it."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("caller", nargs="?", default="admin")

    def handle(self, *, caller: str, **options: Any) -> None:
        password = secrets.token_hex(10)
        access.set_password(COMMAND_LINE, caller, password)
        self.stdout.write(password)
