"""`toolcrib sync`."""

from typing import Any

from administration.actions.sync import sync_functions
from administration.impact.report import assessing
from registry.identity import SYNC
from toolcrib.management.base import ToolcribCommand


class Command(ToolcribCommand):
    help = "Register the functions of TOOLCRIB_TOOL_MODULES, and disable the tools whose function is gone."

    def handle(self, **options: Any) -> None:
        with assessing(lambda: SYNC) as impact:
            lines = sync_functions().lines()
        for warning in impact.warnings():
            self.stderr.write(f"warning: {warning}")
        self.stdout.write("\n".join(lines) or "No changes.")
