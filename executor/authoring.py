"""The names that tool code is written with. A sandbox worker imports this, so it must not need Django."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS_ATTRIBUTE = "__toolcrib_options__"


class ToolError(Exception):
    """Fail a call with a code and a message meant for the caller.

    `retry` says whether the same call may succeed later; left out, it follows the code.
    """

    def __init__(self, code: str, message: str | None = None, retry: bool | None = None) -> None:
        if message is None:
            code, message = "tool_error", code
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry = retry


@dataclass(frozen=True)
class Context:
    """Who is calling. A tool receives it in any parameter annotated `Context`."""

    caller: str
    roles: tuple[str, ...]
    user_id: str | None
    session_id: str | None
    request_id: str


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, effect: Literal["read", "write"] | None = None
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    effect: str | None = None,
) -> Any:
    """Mark a function as a tool. The function itself is unchanged."""

    def mark(marked: Function) -> Function:
        setattr(marked, OPTIONS_ATTRIBUTE, {"name": name, "description": description, "effect": effect})
        return marked

    if function is None:
        return mark
    if not callable(function):
        raise TypeError('@tool takes its options by keyword, as in @tool(name="...")')
    return mark(function)
