from typing import Any

from django.core.management import BaseCommand, CommandError

from executor.errors import Failure
from toolcrib import installation


class ToolcribCommand(BaseCommand):
    """Sets the database up first, and reports a Failure as a plain message."""

    requires_system_checks = []
    suppressed_base_arguments = {
        *("--version", "--verbosity", "--settings", "--pythonpath"),
        *("--traceback", "--no-color", "--force-color"),
    }

    def execute(self, *arguments: Any, **options: Any) -> Any:
        if self.needs_database(options):
            installation.prepare()
        try:
            return super().execute(*arguments, **options)
        except Failure as failure:
            raise CommandError(failure.message) from None

    def needs_database(self, options: dict[str, Any]) -> bool:
        return True
