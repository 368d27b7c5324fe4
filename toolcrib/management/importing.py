"""The arguments and the output that the commands which import tools share."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from administration.import_export.tool_importer import ImportedPolicy, SomeCandidate, ToolImporter
from toolcrib.management.base import ToolcribCommand

_PROGRESS_STEP = 100


class ImportCommand(ToolcribCommand):
    noun: str  # This is what the source calls the things that are imported.

    def add_import_arguments(self, parser: ArgumentParser, only_help: str) -> None:
        parser.add_argument(
            "--only", action="append", metavar=self.noun.upper(), help=f"{only_help} Repeatable."
        )
        parser.add_argument("--prefix", default="", help="Put this before each tool's name.")
        parser.add_argument(
            "--role", action="append", default=[], help="Let this role call them. Repeatable."
        )
        parser.add_argument("--tag", action="append", default=[], help="Give them this tag. Repeatable.")
        parser.add_argument("--owner", metavar="ROLE", help="The team that owns the new tools.")
        parser.add_argument(
            "--publish", action="store_true", help="Publish the tools instead of leaving drafts."
        )
        parser.add_argument("--dry-run", action="store_true", help="List the tools, and save nothing.")

    @staticmethod
    def policy_from(options: dict[str, Any]) -> ImportedPolicy:
        return ImportedPolicy(owner=options["owner"], roles=options["role"], tags=options["tag"])

    def run_import(self, importer: ToolImporter[SomeCandidate], source: str, options: dict[str, Any]) -> None:
        if unknown := importer.unknown_among(options["only"] or ()):
            raise CommandError(f"{source} has no {self.noun} {', '.join(unknown)}.")
        chosen = importer.chosen(options["only"])
        for done, candidate in enumerate(chosen, 1):
            if options["dry_run"]:
                importer.preview(candidate)
            else:
                importer.save(candidate, publish=options["publish"])
            if candidate.problem:
                self.stdout.write(f"skipped {candidate.label}: {candidate.problem}")
            else:
                self.stdout.write(f"{candidate.outcome} {candidate.name} ({candidate.summary})")
                for note in candidate.notes:
                    self.remark(f"note {candidate.name}: {note}")
                for warning in candidate.warnings:
                    self.remark(f"warning: {candidate.name}: {warning}")
            if done % _PROGRESS_STEP == 0 or done == len(chosen) > 1:
                skipped = sum(bool(each.problem) for each in chosen[:done])
                self.remark(f"{done} of {len(chosen)} {self.noun}s done, {skipped} skipped.")
        if all(candidate.problem for candidate in chosen):
            raise CommandError(f"No {self.noun} could be imported.")

    def remark(self, text: str) -> None:
        """Standard output has one line for each tool, for scripts to read."""
        self.stdout.flush()
        self.stderr.write(text, style_func=str)
