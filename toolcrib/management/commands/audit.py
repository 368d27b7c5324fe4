"""`toolcrib audit verify`, `export` and `prune`."""

import functools
import os
import signal
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from administration.audit import pruning, verdicts
from administration.import_export.files import read_file
from executor.audit import exporting, feed, sealing
from executor.core.config import config
from gateway.filters import CallFilters, ChangeFilters
from registry.identity import COMMAND_LINE
from registry.models import CallRecord, Change
from toolcrib.management.base import ToolcribCommand
from toolcrib.management.following import FeedPrinter, read_cursor_file


class Command(ToolcribCommand):
    help = "Verify, export or prune the audit log."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        verify = actions.add_parser(
            "verify", help="Exit with 1 if a record was altered, removed or inserted."
        )
        verify.add_argument("--checkpoint", help="One that an earlier run printed, or a file that holds it.")
        export = actions.add_parser("export", help="Print the records, oldest first.")
        export.add_argument("--format", choices=list(exporting.FORMATS), default="jsonl")
        export.add_argument("--changes", action="store_true", help="The change log, instead of the calls.")
        for name in ("since", "until", "tool", "caller", "outcome"):
            export.add_argument(f"--{name}")
        export.add_argument(
            "--follow", action="store_true", help="Print each ended call once, and keep waiting for more."
        )
        start = export.add_mutually_exclusive_group()
        start.add_argument(
            "--after", metavar="CURSOR", help="Only the calls after the line with this cursor."
        )
        start.add_argument(
            "--cursor-file",
            type=Path,
            metavar="FILE",
            help="Keep the cursor here, and go on from it next time.",
        )
        prune = actions.add_parser("prune", help="Remove old calls.")
        prune.add_argument("--force", action="store_true", help="Even those that were tampered with.")
        age = prune.add_mutually_exclusive_group()
        age.add_argument("--days", type=float, help="Keep this many. Default: TOOLCRIB_AUDIT_RETENTION_DAYS.")
        age.add_argument("--before", help="A date or a time, in UTC unless it says otherwise.")

    def handle(self, *, action: str, **options: Any) -> None:
        self.progress_shown_at = time.monotonic()
        getattr(self, action)(**options)

    def progress(self, count: int) -> None:
        if time.monotonic() - self.progress_shown_at >= 1:
            self.progress_shown_at = time.monotonic()
            print(f"{count:,} records so far", file=sys.stderr, end="\r" if sys.stderr.isatty() else "\n")

    def verify(self, checkpoint: str | None, **options: Any) -> None:
        if checkpoint and not checkpoint.strip().lower().startswith("calls:"):
            # The file may hold all that an earlier run printed, which ends with the checkpoint.
            words = read_file(Path(checkpoint)).decode("utf-8-sig", "replace").split()
            checkpoint = words[-1] if words else ""
        verdict = verdicts.verify_and_keep(checkpoint, self.progress)
        if verdict.findings:
            raise CommandError("The log has been tampered with.\n" + "\n".join(verdict.findings))
        self.stdout.write(
            f"The log is intact: {verdict.records:,} records, of which {verdict.sealed:,} are sealed."
        )
        self.stdout.write(f"Keep this checkpoint somewhere else: {verdict.checkpoint}")

    def export(self, **options: Any) -> None:
        is_feed = options["follow"] or options["after"] is not None or options["cursor_file"]
        try:
            (self.export_feed if is_feed else self.export_stored)(**options)
        except BrokenPipeError:
            # Python flushes the output again as it exits, and would report the same error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(128 + signal.SIGPIPE) from None

    def export_feed(self, follow: bool, after: str | None, cursor_file: Path | None, **options: Any) -> None:
        if options["changes"] or options["format"] != "jsonl":
            raise CommandError(
                "--follow, --after and --cursor-file print calls as JSON Lines. Leave out --changes and --format."
            )
        calls = CallFilters(options, CallRecord.objects.all()).rows()
        if cursor_file:
            cursor = read_cursor_file(cursor_file)
        else:
            cursor = feed.parse_cursor(feed.START if after is None else after, "--after")
        sealing.seal_all()  # No server may be running to seal the latest calls.
        printer = FeedPrinter(calls, cursor, cursor_file)
        printer.run(follow=follow)
        print(f"Exported {printer.count:,} records.", file=sys.stderr)

    def export_stored(self, changes: bool, **options: Any) -> None:
        to_document: Callable[[Any], dict[str, Any]]
        if changes:
            if call_filters := [name for name in ("tool", "caller", "outcome") if options[name]]:
                raise CommandError(f"--{call_filters[0]} filters calls, not changes.")
            rows = ChangeFilters(options, Change.objects.all()).rows()
            to_document = Change.document
        else:
            rows = CallFilters(options, CallRecord.objects.all()).rows()
            to_document = functools.partial(CallRecord.document, reader=COMMAND_LINE)
        self.count = 0

        def count_exported(count: int) -> None:
            self.count = count
            self.progress(count)

        for chunk in exporting.export(rows, to_document, options["format"], count_exported):
            self.stdout.write(chunk, ending="")
        print(f"Exported {self.count:,} records.", file=sys.stderr)

    def prune(self, days: float | None, before: str | None, force: bool, **options: Any) -> None:
        days = config.audit_retention_days if days is None else days
        if before:
            filters = CallFilters({"until": before})
            if not filters.is_valid():
                raise CommandError(f"--before: {filters.errors['until'][0]}")
            cutoff = filters.form.cleaned_data["until"]
        elif days is not None and 0 <= days <= 100_000:
            cutoff = timezone.now() - timedelta(days)
        else:
            raise CommandError(
                "Say what to remove: --days from 0 to 100000, --before, or TOOLCRIB_AUDIT_RETENTION_DAYS."
            )
        removed = pruning.prune(COMMAND_LINE, cutoff, self.progress, force=force)
        self.stdout.write(f"Removed {removed:,} calls.")
