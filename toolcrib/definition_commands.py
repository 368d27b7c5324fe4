"""The arguments and output of `apply` and `export`, which their local and remote forms share. It needs no
Django.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from administration.import_export import yamltext
from executor.core.errors import Failure
from registry import jsontext

HELP = {
    "apply": "Make tools and other definitions match YAML or JSON files: all of them, or nothing.",
    "export": "Print tools and other definitions. Connections' and webhooks' secrets appear as ${VARIABLE}.",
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


def print_export(bundle: Any, warning: str | None, file_format: str) -> None:
    print(jsontext.pretty(bundle) if file_format == "json" else yamltext.dump(bundle).rstrip("\n"))
    if warning:
        print(f"warning: {warning}", file=sys.stderr)


def applied_text(applied: dict[str, Any]) -> str:
    lines = []
    for change in applied["changes"]:
        lines.append(f"{change['action']} {change['type']} {change['name']}")
        if applied["dry_run"]:
            lines += [f"    {line}" for line in change["diff"].splitlines()]
    lines += [f"warning: {warning}" for warning in applied["warnings"]]
    count = len(applied["changes"])
    noun = "change" if count == 1 else "changes"
    if count == 0:
        lines.append("No changes.")
    elif applied["dry_run"]:
        lines.append(f"{count} {noun} would be made.")
    else:
        lines.append(f"{count} {noun} made.")
    return "\n".join(lines)


def failure_text(failure: Failure) -> str:
    if failure.code != "invalid_definition" or not failure.details:
        return failure.message
    locations = [
        detail["path"] + (f", line {detail['line']}" if "line" in detail else "")
        for detail in failure.details
    ]
    lines = [
        f"  {location}: {detail['message']}"
        for location, detail in zip(locations, failure.details, strict=True)
    ]
    return "\n".join(["Nothing was changed.", *lines])
