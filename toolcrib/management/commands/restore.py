"""`toolcrib restore`."""

import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from django.db import Error

from executor.core.errors import Failure
from toolcrib import installation
from toolcrib.backup.restoring import restore
from toolcrib.management.sqlite_file import SqliteFileCommand


class Command(SqliteFileCommand):
    help = "Replace the SQLite database with a backup, and keep what it replaces. Servers may be running."
    for_postgres = 'pg_restore --no-owner --dbname "$EMPTY_DATABASE_URL" FILE'

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="A file from toolcrib backup. It is only read.")

    def handle(self, *, file: Path, **options: Any) -> None:
        self.refuse_own_file(file)
        if not file.is_file():
            raise CommandError(f"{file} is not a file.")
        try:
            restored = restore(file.resolve(), self.database)
        except (CommandError, Error, Failure, OSError, sqlite3.Error) as error:
            raise CommandError(f"{file} was not restored. {self.cause_of(error)}.") from None
        installation.finish()
        self.stdout.write(f"Restored {file}.")
        if restored.kept:
            self.stdout.write(f"The database that it replaced is kept in {restored.kept}")
        if restored.unrevoked_key_ids:
            self.stdout.write(
                "These keys were revoked, disabled or deleted after the backup, and work again: "
                + ", ".join(restored.unrevoked_key_ids)
            )
