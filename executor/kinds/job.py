"""What the pipeline hands to a kind for one run of a tool."""

import abc
from collections.abc import Callable
from typing import Any

from executor.catalog.compiled import CompiledVersion
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.core.progress import Progress
from executor.sandbox.builds import Build
from executor.sdk.authoring import Context


class Job(abc.ABC):
    """A kind reaches everything outside itself through these methods, so that the pipeline sees what it does."""

    name: str
    version: CompiledVersion
    arguments: dict[str, Any]
    context: Context
    caller_scope: str  # This tells callers apart, even a new one that has an old one's name.
    shares_worker: bool  # Its sandbox worker may also serve the version's other callers and users.
    parent_holds_worker: bool
    waits_for_worker: bool
    is_trial: bool  # It runs for an editor's console or a saved test.
    deadline: Deadline
    on_progress: Callable[[Progress], None] | None  # This is None if nobody is listening.
    build: Build | None  # This is set if the tool's plan names an environment.

    @abc.abstractmethod
    def add_output(self, text: str) -> None:
        """Keeps what the tool printed, for its record."""

    @abc.abstractmethod
    def emit(self, chunk: Any) -> None:
        """Passes on one chunk of a streaming tool."""

    @abc.abstractmethod
    def connection(self, name: str, kind: str) -> OpenConnection:
        """Raises Failure if there is no such connection of that kind."""

    @abc.abstractmethod
    def send(
        self, connection: str, describe: Callable[[], dict[str, Any]], perform: Callable[[], Any]
    ) -> Any:
        """Makes a request to a connection by calling `perform`, and returns the answer.

        `describe` gives the request as JSON. It goes into the record, and lets a saved test answer instead.
        """

    @abc.abstractmethod
    def note_change_accepted(self) -> None:
        """Says that another system has accepted a change, so that the call is never repeated."""

    @abc.abstractmethod
    def check_result(self, result: Any) -> None:
        """Raises the Failure that returning this would lead to, while a change can still be undone."""

    @abc.abstractmethod
    def note_rolled_back(self, connection: str, affected: int) -> None:
        """Says how many rows a trial would have changed."""

    @abc.abstractmethod
    def call_tool(self, tool: str, arguments: Any, refusal: Failure | None = None, step_id: str = "") -> Any:
        """Returns another tool's result. Given a refusal, it records that as the call's outcome and raises it.

        The record says which call was made for `step_id`.
        """

    @abc.abstractmethod
    def take_session(self) -> dict[str, Any]:
        """Locks the call's session until the attempt ends, and returns its state."""

    @abc.abstractmethod
    def put_session(self, value: dict[str, Any]) -> None:
        """Stores the session's new state, and unlocks it."""
