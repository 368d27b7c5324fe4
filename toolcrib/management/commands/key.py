"""`toolcrib key create`."""

from argparse import ArgumentParser
from typing import Any

from administration.actions import access
from administration.changes import changing
from registry.identity import COMMAND_LINE
from registry.models import Caller, Role
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Print a new API key. Creates the caller and its roles if they are missing."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=["create"])
        parser.add_argument("caller")
        parser.add_argument(
            "--role", action="append", default=[], dest="roles", help="Add this role. Repeatable."
        )
        parser.add_argument("--admin", action="store_true", help="Make the caller an admin.")
        parser.add_argument(
            "--toolset", help="Let the key call only this toolset's tools, and manage nothing."
        )

    def handle(
        self, *, caller: str, roles: list[str], admin: bool, toolset: str | None, **options: Any
    ) -> None:
        with changing():
            for role in roles:
                if not Role.objects.filter(name=role).exists():
                    access.save_role(COMMAND_LINE, role, {})
            existing = Caller.objects.filter(name=caller).first()
            document: dict[str, Any] = existing.document() if existing else {"roles": [], "admin": False}
            document |= {"roles": document["roles"] + roles, "admin": document["admin"] or admin}
            access.save_caller(COMMAND_LINE, caller, document)
            _, key = access.create_key(COMMAND_LINE, {"caller": caller, "toolset": toolset})
        self.stdout.write(key)
