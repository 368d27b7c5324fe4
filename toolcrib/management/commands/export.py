"""`toolcrib export`, on the local database. With --url, `toolcrib.remote` runs in its place."""

from argparse import ArgumentParser
from typing import Any

from administration.import_export.exporting import export_bundle, export_warning
from registry.identity import COMMAND_LINE
from toolcrib import definition_commands
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = definition_commands.HELP["export"]

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.allow_abbrev = False  # A shortened --url would go unnoticed, and export the local database.
        definition_commands.add_arguments("export", parser)

    def handle(self, **options: Any) -> None:
        bundle = export_bundle(COMMAND_LINE)
        definition_commands.print_export(bundle, export_warning(COMMAND_LINE), options["format"])
