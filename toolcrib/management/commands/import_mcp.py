"""`toolcrib import_mcp`."""

from argparse import ArgumentParser
from typing import Any

from administration.import_export.mcp.importing import McpImporter
from registry.identity import COMMAND_LINE
from toolcrib.management.importing import ImportCommand


class Command(ImportCommand):
    help = "Make a draft tool of each tool of an MCP server. Importing again updates them."
    noun = "tool"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--connection", required=True, help="The mcp connection to the server.")
        self.add_import_arguments(parser, "The server's name for a tool.")
        parser.add_argument(
            "--accept-read-only",
            action="store_true",
            help="Believe the server when it says that a tool only reads. Otherwise each counts as a write.",
        )

    def handle(self, *, connection: str, prefix: str, **options: Any) -> None:
        policy = self.policy_from(options)
        importer = McpImporter(COMMAND_LINE, connection, prefix, policy, options["accept_read_only"])
        self.run_import(importer, connection, options)
        if not options["dry_run"]:
            importer.finish()
