"""`toolcrib import_openapi`."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from administration.import_export.files import read_file
from administration.import_export.openapi.document import read_document
from administration.import_export.openapi.importing import OpenApiImporter
from registry.identity import COMMAND_LINE
from toolcrib.management.importing import ImportCommand


class Command(ImportCommand):
    help = (
        "Make a draft tool of each operation in an OpenAPI or Swagger document. Importing again updates them."
    )
    noun = "operation"

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--connection", required=True, help="The http connection that the tools use.")
        self.add_import_arguments(parser, "An operation id.")

    def handle(self, *, file: Path, connection: str, prefix: str, **options: Any) -> None:
        document = read_document(read_file(file), str(file))
        importer = OpenApiImporter(COMMAND_LINE, document, connection, prefix, self.policy_from(options))
        self.run_import(importer, str(file), options)
        if proposal := importer.oauth_proposal(importer.chosen(options["only"])):
            self.remark(f"note: {proposal.message}")
            if proposal.settings:
                settings = proposal.settings | {"client_id": "...", "client_secret": "..."}
                self.remark(f'Check these settings, and add them to it: "oauth2": {json.dumps(settings)}')
