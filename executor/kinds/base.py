from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from executor.authoring import Context
from executor.compiled import Compiled
from executor.errors import Detail


@dataclass
class Findings:
    """What a kind learned from a definition."""

    mistakes: list[Detail] = field(default_factory=list)
    derived: dict[str, Any] = field(
        default_factory=dict
    )  # Values for the fields that the author may leave out.
    plan: dict[str, Any] = field(default_factory=dict)  # Stored with the version, for `run`.


@dataclass(slots=True)
class Job:
    name: str
    version: Compiled
    arguments: dict[str, Any]
    context: Context
    caller_scope: str
    deadline: float  # On time.monotonic's clock.
    printed: Callable[[str], None]


class Kind(Protocol):
    SPEC: dict[str, Any]  # The JSON Schema of `spec`.

    def check(self, name: str, definition: dict[str, Any]) -> Findings:
        """`definition` has a `spec` that fits SPEC, and only those other fields that are well formed."""

    def run(self, job: Job) -> Any:
        """Returns a JSON value. Raises Failure, or TimeoutError at the deadline."""
