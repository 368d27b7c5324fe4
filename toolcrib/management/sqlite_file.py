"""The base class of `backup` and `restore`."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from executor.storage.group_commit import IS_SQLITE
from toolcrib import preflight
from toolcrib.management.base import ToolcribCommand

# SQLite and Toolcrib keep these files beside the database.
_SUFFIXES = ("", "-wal", "-shm", "-journal", "-turn", "-generation")


class SqliteFileCommand(BaseCommand):
    """Takes the SQLite database as it is. Unlike other commands, it neither creates nor migrates it first."""

    requires_system_checks = []
    suppressed_base_arguments = ToolcribCommand.suppressed_base_arguments
    for_postgres: str  # The command line that does the same job on PostgreSQL.

    def execute(self, *arguments: Any, **options: Any) -> Any:
        if not IS_SQLITE:
            raise CommandError(f"This command is for SQLite. For PostgreSQL, run: {self.for_postgres}")
        preflight.check()
        self.database = Path(str(settings.DATABASES["default"]["NAME"])).resolve()
        return super().execute(*arguments, **options)

    def refuse_own_file(self, file: Path) -> None:
        if str(file.resolve()) in [f"{self.database}{suffix}" for suffix in _SUFFIXES]:
            raise CommandError(f"{file} belongs to the database that is in use. Name another file.")

    @staticmethod
    def cause_of(error: Exception) -> str:
        """Return an error's message, without the name of a temporary file or a final full stop."""
        return str(getattr(error, "strerror", None) or error).removesuffix(".")
