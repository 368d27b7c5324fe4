"""`toolcrib apply`, on the local database. With --url, `toolcrib.remote` runs in its place."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from administration.impact.report import assessing
from administration.import_export.applying import apply_bundle
from administration.import_export.files import read_bundle
from registry.identity import COMMAND_LINE
from toolcrib import definition_commands
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = definition_commands.HELP["apply"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.allow_abbrev = False  # A shortened --url would go unnoticed, and change the local database.
        definition_commands.add_arguments("apply", parser)

    def handle(self, *, paths: list[Path], dry_run: bool, prune: bool, **options: Any) -> None:
        with assessing(lambda: COMMAND_LINE) as impact:
            applied = apply_bundle(COMMAND_LINE, read_bundle(paths), dry_run=dry_run, prune=prune)
        applied["warnings"] = impact.warnings() + applied["warnings"]
        self.stdout.write(definition_commands.applied_text(applied))
