"""`toolcrib eval`."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from administration.import_export.files import read_file
from administration.import_export.yamltext import load_all
from administration.publishing.documents import mistakes_in
from executor.catalog.declarations import declarations_for
from executor.catalog.lookup import current_catalog
from executor.core.errors import printable, summarize
from executor.guards.toolsets import narrow_to_toolset
from gateway.agent.connections import find_model_connection
from gateway.agent.evaluation import SUITE, try_case
from registry.identity import COMMAND_LINE
from toolcrib.management.base import ToolcribCommand

_OPTIONS = ("connection", "caller", "toolset", "runs", "threshold")


def _read_suite(file: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Read a file that holds a suite or only its list of cases. The command's flags override the file."""
    document = next(iter(load_all(read_file(file), str(file))), None)
    suite = document if isinstance(document, dict) else {"cases": document}
    suite |= {name: options[name] for name in _OPTIONS if options[name] is not None}
    if mistakes := mistakes_in(suite, SUITE | {"required": ["connection", "cases"]}):
        raise CommandError(f"{file}: {summarize(mistakes)}")
    return suite


class Command(ToolcribCommand):
    help = "Put prompts to a model, and report how often it chooses the expected tool. No tool is run."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--connection", help="The llm connection to ask.")
        parser.add_argument("--caller", help="Offer only this caller's tools.")
        parser.add_argument("--toolset", help="Offer only this toolset's tools.")
        parser.add_argument("--runs", type=int, help="How often to put each prompt (default: 3).")
        parser.add_argument(
            "--threshold", type=float, help="Fail if a smaller share is right (default: 0.8)."
        )

    def handle(self, *, file: Path, **options: Any) -> None:
        suite = _read_suite(file, options)
        catalog = current_catalog()
        identity = catalog.caller(suite["caller"]) if "caller" in suite else COMMAND_LINE
        if identity is None:
            raise CommandError(f"There is no enabled caller named {suite['caller']}.")
        identity = narrow_to_toolset(catalog, identity, suite.get("toolset"))
        cases = suite["cases"]
        runs = int(suite.get("runs", 3))
        threshold = suite.get("threshold", 0.8)
        if unknown := {case["tool"] for case in cases} - {None, *declarations_for(catalog, identity)}:
            raise CommandError(f"{file} expects tools that cannot be offered: {', '.join(sorted(unknown))}.")
        connection = find_model_connection(COMMAND_LINE, suite["connection"])
        right_tools = 0
        right_calls = 0
        for number, case in enumerate(cases, 1):
            results = [try_case(connection, identity, case) for _ in range(runs)]
            tool_count = sum(result.has_right_tool for result in results)
            call_count = sum(result.has_right_arguments for result in results)
            right_tools += tool_count
            right_calls += call_count
            prompt = printable(" ".join(case["prompt"].split()), 70)
            self.stdout.write(
                f"[{number}/{len(cases)}] tool {tool_count}/{runs}, arguments {call_count}/{runs}: {prompt}"
            )
            for choice in dict.fromkeys(
                result.choice for result in results if not result.has_right_arguments
            ):
                self.stdout.write(f"    chose {printable(choice, 200)}")
            self.stdout.flush()
        total = len(cases) * runs
        self.stdout.write(
            f"Right tool: {right_tools / total:.0%}. Right tool and arguments: {right_calls / total:.0%}."
        )
        if right_calls / total < threshold:
            raise CommandError(f"That is under the threshold of {threshold:.0%}.")
