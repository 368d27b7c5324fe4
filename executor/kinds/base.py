from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from executor.catalog.compiled import CompiledVersion
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Detail, Failure
from executor.sdk.authoring import Context


@dataclass
class Findings:
    """What a kind learned from a definition."""

    mistakes: list[Detail] = field(default_factory=list)
    derived: dict[str, Any] = field(
        default_factory=dict
    )  # Values for the fields that the author may leave out.
    # Stored with the version. Besides the kind's own notes, the pipeline reads: `connections` (name to allowed
    # kinds), `tools`, `accepts` (the only argument names), `context_parameters`, `streams` and `admin_only`.
    plan: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Job:
    name: str
    version: CompiledVersion
    arguments: dict[str, Any]
    context: Context
    caller_scope: str
    nested: bool
    waits_for_worker: bool
    deadline: Deadline
    printed: Callable[[str], None]
    emit: Callable[[Any], None]  # Takes one chunk of a streaming tool.
    acted: Callable[[], None]  # Says that another system has accepted a change.
    link: Callable[[str, str], OpenConnection]  # By name and kind.
    call: Callable[
        [str, Any, Failure | None], Any
    ]  # Another tool's result; or records a refusal, and raises it.
    # Every request to a connection passes through here: its name, a description of the request, and the way to make it.
    outside: Callable[[str, Callable[[], dict[str, Any]], Callable[[], Any]], Any]
    take_session: Callable[[], dict[str, Any]]
    put_session: Callable[[dict[str, Any]], None]


class Kind(Protocol):
    SPEC: dict[str, Any]  # The JSON Schema of `spec`.

    def check(self, name: str, definition: dict[str, Any]) -> Findings:
        """`definition` has a `spec` that fits SPEC, and only those other fields that are well formed."""

    def run(self, job: Job) -> Any:
        """Returns a JSON value. Raises Failure, or TimeoutError at the deadline."""


def closed_schema(properties: dict[str, Any]) -> dict[str, Any]:
    required = {"required": list(properties)} if properties else {}
    return {"type": "object", "properties": properties, **required, "additionalProperties": False}
