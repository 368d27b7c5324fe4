"""The base class of all Toolcrib's commands."""

from typing import Any

from django.core.management import BaseCommand, CommandError

from executor.core.errors import Failure
from toolcrib import installation
from toolcrib.definition_commands import failure_text


class ToolcribCommand(BaseCommand):
    """Sets the database up first, and reports a Failure as a plain message."""

    requires_system_checks = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def execute(self, *arguments: Any, **options: Any) -> Any:
        installation.prepare()
        try:
            return super().execute(*arguments, **options)
        except Failure as failure:
            raise CommandError(failure_text(failure)) from None
        finally:
            installation.finish()
