"""`toolcrib sync`."""

from typing import Any

from administration.actions.sync import sync_functions
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Register the functions of TOOLCRIB_TOOL_MODULES, and disable the tools whose function is gone."

    def handle(self, **options: Any) -> None:
        lines = sync_functions().lines()
        self.stdout.write("\n".join(lines) or "No changes.")
