"""`toolcrib import_openapi`."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from administration.import_export.files import read_file
from administration.import_export.openapi.document import read_document
from administration.import_export.openapi.importing import Importer
from registry.identity import COMMAND_LINE
from toolcrib.management.base import ToolcribCommand

_PROGRESS_STEP = 100


class Command(ToolcribCommand):
    help = (
        "Make a draft tool of each operation in an OpenAPI or Swagger document. Importing again updates them."
    )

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
        importer = Importer(COMMAND_LINE, read_document(read_file(file), str(file)), connection, prefix)
        if unknown := set(only or ()).difference(*(operation.aliases for operation in importer.operations)):
            raise CommandError(f"{file} has no operation {', '.join(sorted(unknown))}.")
        chosen = [operation for operation in importer.operations if not only or operation.aliases & set(only)]
        for done, operation in enumerate(chosen, 1):
            if options["dry_run"]:
                importer.preview(operation)
            else:
                importer.save(operation, publish=options["publish"])
            if operation.problem:
                self.stdout.write(f"skipped {operation.route}: {operation.problem}")
            else:
                self.stdout.write(f"{operation.outcome} {operation.name} ({operation.route})")
                for note in operation.notes:
                    self._remark(f"note {operation.name}: {note}")
                for warning in operation.warnings:
                    self._remark(f"warning: {operation.name}: {warning}")
            if done % _PROGRESS_STEP == 0 or done == len(chosen) > 1:
                skipped = sum(bool(each.problem) for each in chosen[:done])
                self._remark(f"{done} of {len(chosen)} operations done, {skipped} skipped.")
        if proposal := importer.oauth_proposal(chosen):
            self._remark(f"note: {proposal.message}")
            if proposal.settings:
                settings = proposal.settings | {"client_id": "...", "client_secret": "..."}
                self._remark(f'Check these settings, and add them to it: "oauth2": {json.dumps(settings)}')
        if all(operation.problem for operation in chosen):
            raise CommandError("No operation could be imported.")

    def _remark(self, text: str) -> None:
        """Standard output has one line for each operation, for scripts to read."""
        self.stdout.flush()
        self.stderr.write(text, style_func=str)
