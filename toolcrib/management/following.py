"""Prints the feed of ended calls for a log collector, and keeps its place across restarts."""

import contextlib
import os
import select
import signal
import sys
import time
from pathlib import Path

from django.core.management import CommandError
from django.db import InterfaceError, OperationalError
from django.db.models import QuerySet

from executor.audit import feed
from executor.storage.group_commit import abort_stalled_connections, release_connection
from executor.storage.periodic import run_periodically
from registry import jsontext
from registry.identity import COMMAND_LINE
from registry.models import CallRecord

_PAGE_SIZE = 500
_POLL_SECONDS = 0.25
_MAX_CURSOR_FILE_BYTES = 1000


def read_cursor_file(path: Path) -> feed.Cursor | None:
    """A file that is missing or empty stands for the start."""
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_CURSOR_FILE_BYTES).decode("utf-8-sig", "replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None
    return feed.parse_cursor(text.strip() or feed.START, str(path))


def _write_cursor_file(path: Path, cursor: feed.Cursor | None) -> None:
    target = path.resolve()
    temporary = target.with_name(f"{target.name}.new")
    try:
        with temporary.open("w") as file:
            print(cursor or feed.START, file=file, flush=True)
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None


class FeedPrinter:
    """Prints one line of JSON for each call. Raises BrokenPipeError once nobody reads them."""

    def __init__(
        self, calls: QuerySet[CallRecord], after: feed.Cursor | None, cursor_file: Path | None
    ) -> None:
        self.calls = calls
        self.cursor = after
        self.cursor_file = cursor_file
        self.count = 0
        self.is_stopping = False

    def run(self, *, follow: bool) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        run_periodically(abort_stalled_connections, 1)
        self._save_cursor()  # If the file cannot be written, that must show before anything is printed.
        while not self.is_stopping and (page := self._read_page(waits=follow)):
            self._print(page)
            if not page.has_more:
                if not follow:
                    return
                self._pause()

    def _stop(self, *_: object) -> None:
        self.is_stopping = True

    def _read_page(self, *, waits: bool) -> feed.Page | None:
        """Return None if a signal came while the database was out of reach."""
        has_failed = False
        while not self.is_stopping:
            try:
                page = feed.read_page(self.calls, self.cursor, _PAGE_SIZE)
            except (OperationalError, InterfaceError) as error:
                problem = f"The database cannot be used: {' '.join(str(error).split())}"
                if not waits:
                    raise CommandError(problem) from None
                if not has_failed:
                    print(f"{problem}\nWaiting for it.", file=sys.stderr, flush=True)
                has_failed = True
            else:
                if has_failed:
                    print("The database is back.", file=sys.stderr, flush=True)
                return page
            finally:
                release_connection()
            self._pause()
        return None

    def _print(self, page: feed.Page) -> None:
        for warning in page.warnings(name_calls=True):
            print(f"Warning: {warning}", file=sys.stderr, flush=True)
        before = self.cursor
        try:
            for record, cursor in page.items:
                if not self._wait_for_room():
                    return
                line = jsontext.dumps(record.document(COMMAND_LINE) | {"cursor": str(cursor)})
                sys.stdout.buffer.write(f"{line}\n".encode("utf-8", "backslashreplace"))
                sys.stdout.buffer.flush()
                self.cursor = cursor
                self.count += 1
            self.cursor = page.cursor
        finally:
            if self.cursor != before:
                self._save_cursor()

    def _save_cursor(self) -> None:
        if self.cursor_file:
            # After a power cut, the cursor must not be ahead of the lines. A pipe or a terminal refuses this.
            with contextlib.suppress(OSError):
                os.fsync(sys.stdout.fileno())
            _write_cursor_file(self.cursor_file, self.cursor)

    def _wait_for_room(self) -> bool:
        """Return False if a signal came first. A blocked write would go on waiting after one."""
        while not self.is_stopping:
            if select.select([], [sys.stdout], [], _POLL_SECONDS)[1]:
                return True
        return False

    def _pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        poller = select.poll()
        poller.register(sys.stdout, select.POLLOUT)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0)):
            raise BrokenPipeError
