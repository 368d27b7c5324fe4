"""The names that tool code is written with. A sandbox worker imports this, so it must not need Django."""

import abc
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar, overload

from executor.sdk.file_arguments import inlined
from executor.sdk.results import to_json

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
    """Who is calling, and the way to other systems. A tool receives it in any parameter annotated `Context`.

    Each method raises ToolError when what it asked for fails.
    """

    caller: str
    roles: tuple[str, ...]
    user_id: str | None
    session_id: str | None
    request_id: str

    def http(
        self,
        connection: str,
        method: str,
        path: str,
        *,
        query: dict[str, Any] | None = None,
        json: Any = None,
        form: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        """The decoded reply to a request below the connection's address."""
        request = {"connection": connection, "method": method.upper(), "path": path}
        return self._ask("http", **request, query=query, json=json, form=form, headers=headers)

    def sql(
        self,
        connection: str,
        query: str,
        parameters: dict[str, Any] | None = None,
        *,
        rows: Literal["one", "many"] = "many",
        max_rows: int = 1000,
    ) -> Any:
        """One row, or {"rows": [...], "truncated": bool}. Write :name for each parameter."""
        return self._ask(
            "sql", connection=connection, query=query, parameters=parameters, rows=rows, max_rows=max_rows
        )

    def call(self, name: str, arguments: dict[str, Any] | None = None) -> Any:
        """Another tool's result. It runs as the same caller, who must be allowed to call it."""
        session = vars(self).get("_session")
        save_session(self)  # The other tool may use the session too, so it is saved now and reloaded after.
        try:
            return self._ask("call", tool=name, arguments=arguments)
        finally:
            if session is not None:
                latest = self._ask("session", value=None)
                session.clear()
                session.update(latest)

    @property
    def session(self) -> dict[str, Any]:
        """Shared by calls with this session id. It is saved if the call succeeds; meanwhile other calls wait."""
        if "_session" not in vars(self):
            vars(self)["_session"] = self._ask("session", value=None)
        session: dict[str, Any] = vars(self)["_session"]
        return session

    def _ask(self, service: str, **request: Any) -> Any:
        """Have the server perform a request, and return its result.

        `_server` and `_session` are kept in `vars(self)`, so that they are not fields of this frozen dataclass.
        """
        if "_server" not in vars(self):
            raise ToolError("tool_error", "This Context does not belong to a running call.")
        outcome, *contents = vars(self)["_server"](service, inlined(to_json(request, 100)))
        if outcome == "raised":
            raise ToolError(*contents)
        return contents[0]


def save_session(context: Context) -> None:
    """Send the session to the server, if the tool has used it."""
    if "_session" in vars(context):
        context._ask("session", value=vars(context)["_session"])


def connect(context: Context, server: Callable[[str, Any], list[Any]]) -> Context:
    """Return a copy of the context that sends its requests to `server`."""
    connected = Context(
        context.caller, tuple(context.roles), context.user_id, context.session_id, context.request_id
    )
    vars(connected)["_server"] = server
    return connected


class Tool(abc.ABC):
    """A tool as a class, for a deployment's modules. Each call gets a new instance.

    The name defaults to the class's in snake_case, and the description to a docstring.
    """

    name: ClassVar[str | None] = None
    description: ClassVar[str | None] = None
    effect: ClassVar[Literal["read", "write"] | None] = None

    @abc.abstractmethod
    def run(self, *arguments: Any, **keywords: Any) -> Any:
        """Override it with annotated parameters. It may be async, and may yield."""

    @classmethod
    def tool_name(cls) -> str:
        return vars(cls).get("name") or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()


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

    def mark(target: Function) -> Function:
        setattr(target, OPTIONS_ATTRIBUTE, {"name": name, "description": description, "effect": effect})
        return target

    if function is None:
        return mark
    if not callable(function):
        raise TypeError('@tool takes its options by keyword, as in @tool(name="...")')
    return mark(function)
