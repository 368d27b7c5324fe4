"""`toolcrib check_tools`."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from administration.import_export.exporting import managed_tools
from administration.listing import managed_tool
from administration.publishing.saved_tests import run_saved_tests
from executor.call.request import Call
from executor.catalog.entries import compiled_version
from registry.identity import COMMAND_LINE
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Run the saved tests of the published tools, or of those named."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="TOOL")

    def handle(self, *, names: list[str], **options: Any) -> None:
        tools = [managed_tool(COMMAND_LINE, name) for name in names] or managed_tools(COMMAND_LINE)
        outcomes = []  # For each test, its problem, or None if it passed.
        for tool in tools:
            if names or tool.shown.definition.tests:
                call = Call(COMMAND_LINE, tool.name, None, "test", trial=compiled_version(tool.shown.pk))
                problems = [result["problem"] for result in run_saved_tests(call)["results"]]
                self.stdout.write(f"{tool.name}: {problems.count(None)} of {len(problems)} pass")
                for index, problem in enumerate(problems):
                    if problem:
                        self.stdout.write(f"    tests[{index}]: {problem}\n")
                outcomes += problems
        if failed := sum(1 for problem in outcomes if problem):
            raise CommandError(f"{failed} of {len(outcomes)} tests fail.")
        self.stdout.write(f"All {len(outcomes)} tests pass.")
