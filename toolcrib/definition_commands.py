"""The arguments and output of `apply` and `export`, whether local or remote. Needs no Django."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from administration.import_export import yamltext
from executor.core.errors import Failure
from registry import jsontext

HELP = {
    "apply": "Make tools, roles and connections match YAML or JSON files: all of them, or nothing.",
    "export": "Print tools, roles and connections. Secrets appear as ${VARIABLE}.",
}


def add_arguments(command: str, parser: ArgumentParser) -> None:
    if command == "apply":
        parser.add_argument("paths", nargs="+", type=Path, metavar="FILE_OR_FOLDER")
        parser.add_argument(
            "--dry-run", action="store_true", help="Show the differences, and change nothing."
        )
        parser.add_argument("--prune", action="store_true", help="Remove what the files' sections leave out.")
    else:
        parser.add_argument("--format", choices=["yaml", "json"], default="yaml")
    parser.add_argument("--url", help="Work on this running server, with the key in TOOLCRIB_API_KEY.")


def exported_text(bundle: Any, form: str) -> str:
    return jsontext.pretty(bundle) if form == "json" else yamltext.dump(bundle).rstrip("\n")


def applied_text(applied: dict[str, Any]) -> str:
    lines = []
    for change in applied["changes"]:
        lines.append(f"{change['action']} {change['type']} {change['name']}")
        if applied["dry_run"]:
            lines += [f"    {line}" for line in change["diff"].splitlines()]
    lines += [f"warning: {warning}" for warning in applied["warnings"]]
    count = len(applied["changes"])
    total = f"{count} change{'s' * (count != 1)}" + (" would be made." if applied["dry_run"] else " made.")
    return "\n".join([*lines, total if count else "No changes."])


def failure_text(failure: Failure) -> str:
    if failure.code != "invalid_definition" or not failure.details:
        return failure.message
    places = [
        detail["path"] + (f", line {detail['line']}" if "line" in detail else "")
        for detail in failure.details
    ]
    lines = [f"  {place}: {detail['message']}" for place, detail in zip(places, failure.details, strict=True)]
    return "\n".join(["Nothing was changed.", *lines])
