"""What the pipeline hands to a kind for one run of a tool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from executor.catalog.compiled import CompiledVersion
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.sdk.authoring import Context


@dataclass(slots=True)
class Job:
    name: str
    version: CompiledVersion
    arguments: dict[str, Any]
    context: Context
    caller_scope: str
    is_nested: bool
    waits_for_worker: bool
    deadline: Deadline
    add_output: Callable[[str], None]
    emit: Callable[[Any], None]
    note_change_accepted: Callable[[], None]
    connection: Callable[[str, str], OpenConnection]
    call_tool: Callable[[str, Any, Failure | None], Any]
    send: Callable[[str, Callable[[], dict[str, Any]], Callable[[], Any]], Any]
    take_session: Callable[[], dict[str, Any]]
    put_session: Callable[[dict[str, Any]], None]
