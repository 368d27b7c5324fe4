"""`toolcrib backup`."""

import sqlite3
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from toolcrib import data_folder
from toolcrib.backup import files
from toolcrib.management.sqlite_file import SqliteFileCommand


class Command(SqliteFileCommand):
    help = "Copy the SQLite database to one private file. Servers may be running."
    for_postgres = 'pg_dump --format=custom "$TOOLCRIB_DATABASE_URL" > FILE'

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="An earlier backup of this name is replaced.")

    def handle(self, *, file: Path, **options: Any) -> None:
        try:
            # A scheduled job that runs in the wrong folder must fail, and not save an empty installation.
            if not (self.database.exists() and files.is_toolcrib_database(self.database)):
                raise CommandError(
                    f"There is no Toolcrib database at {self.database}. Set TOOLCRIB_DATA_DIR."
                )
            self.check_target(file)
            files.write_backup(self.database, file.resolve(), check=True)
        except (OSError, sqlite3.Error) as error:
            raise CommandError(f"No backup was written to {file}: {self.cause_of(error)}.") from None
        self.stdout.write(f"Wrote {file} ({file.stat().st_size:,} bytes).")
        self.stdout.write(
            f"Restoring it needs the secret key, which is not in it. Keep a copy of {data_folder.secret_key_source()} "
            "in another place."
        )

    def check_target(self, file: Path) -> None:
        self.refuse_own_file(file)
        if file.is_dir():
            raise CommandError(f"{file} is a folder. Name the file to write.")
        if file.exists() and not (file.is_file() and (file.stat().st_size == 0 or files.is_marked(file))):
            raise CommandError(f"{file} exists and is not a backup, so it was left as it is.")
