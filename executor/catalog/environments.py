"""Which build each environment stands for."""

from typing import NamedTuple

from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.environments.local_builds import RETRY_SECONDS, wait_for_build
from executor.sandbox.builds import Build
from registry.models import Environment
from registry.models.environments import BUILDING


class EnvironmentState(NamedTuple):
    status: str
    build_id: str  # This is the working build's, and empty until one has succeeded.


def load_environments() -> dict[str, EnvironmentState]:
    rows = Environment.objects.values_list("name", "status", "build_id")
    return {name: EnvironmentState(status, build_id) for name, status, build_id in rows}


def working_build(name: str, state: EnvironmentState | None, deadline: Deadline) -> Build:
    """Waits until the deadline for this machine to install it."""
    if state is None:
        raise Failure("tool_error", f"There is no environment named '{printable(name, 80)}'.", started=True)
    if state.build_id:
        return wait_for_build(name, state.build_id, deadline)
    if state.status == BUILDING:
        message = f"The environment {name} is still being built. Try again shortly."
        raise Failure("unavailable", message, retry_after=RETRY_SECONDS)
    message = f"The environment {name} could not be built. Its page says why."
    raise Failure("tool_error", message, started=True)
