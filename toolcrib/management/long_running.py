"""The base class of the commands that run until they are stopped."""

import logging
from typing import Any

from django.core.management import CommandError

from administration.monitoring import status
from executor.core.config import config
from executor.telemetry import logs, metrics
from toolcrib import server
from toolcrib.management.base import ToolcribCommand

logger = logging.getLogger(__name__)


class LongRunningCommand(ToolcribCommand):
    """Gives `serve` and `worker` JSON logs, metrics, and the checks that they make as they start."""

    def execute(self, *arguments: Any, **options: Any) -> Any:
        logs.use_json()
        with metrics.shared_folder():
            return super().execute(*arguments, **options)

    def claim_port(self, host: str, port: int) -> tuple[str, int]:
        if not 0 <= port <= 65535:
            raise CommandError("--port must be between 0 and 65535.")
        try:
            return server.claim_port(host, port)
        except OSError as error:
            raise CommandError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None

    def check_sandbox_and_redis(self) -> None:
        """Warn of each missing layer of the sandbox, or refuse to start if all of them are required."""
        missing = [f"{part.name}: {part.note}" for part in status.sandbox_status() if not part.healthy]
        if missing and config.require_confinement:
            raise CommandError(f"TOOLCRIB_REQUIRE_CONFINEMENT is set, but: {' '.join(missing)}")
        for weakness in missing:
            logger.warning("The sandbox is weaker than it should be. %s", weakness)
        for part in status.storage_status():
            if not part.healthy:
                logger.warning("%s: %s", part.name, part.note)
