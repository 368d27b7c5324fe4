"""`toolcrib import_openapi`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from administration.import_export.files import read_file
from administration.import_export.openapi import importing
from registry.identity import COMMAND_LINE
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Make a draft tool of each operation in an OpenAPI 3 document. Importing again updates them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--connection", required=True, help="The http connection that the tools use.")
        parser.add_argument(
            "--only", action="append", metavar="OPERATION", help="An operation id. Repeatable."
        )
        parser.add_argument("--prefix", default="", help="Put this before each tool's name.")
        parser.add_argument(
            "--publish", action="store_true", help="Publish the tools instead of leaving drafts."
        )
        parser.add_argument("--dry-run", action="store_true", help="List the tools, and save nothing.")

    def handle(
        self, *, file: Path, connection: str, only: list[str] | None, prefix: str, **options: Any
    ) -> None:
        operations = importing.preview(
            COMMAND_LINE, importing.read_document(read_file(file), str(file)), connection, prefix
        )
        if unknown := set(only or ()).difference(*(operation.aliases for operation in operations)):
            raise CommandError(f"{file} has no operation {', '.join(sorted(unknown))}.")
        chosen = [operation for operation in operations if not only or operation.aliases & set(only)]
        if not options["dry_run"]:
            importing.import_operations(COMMAND_LINE, chosen, publish=options["publish"])
        for operation in chosen:
            if operation.problem:
                self.stdout.write(f"skipped {operation.route}: {operation.problem}")
            else:
                self.stdout.write(f"{operation.outcome} {operation.name} ({operation.route})")
        if all(operation.problem for operation in chosen):
            raise CommandError("No operation could be imported.")
