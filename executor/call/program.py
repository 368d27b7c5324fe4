"""A program that a caller sends in place of a tool's name and arguments, and what it has done so far."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from executor.catalog.compiled import CompiledVersion
from registry.definitions import Definition, Plan

_PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string", "description": "The Python source, without a Markdown fence."}},
    "required": ["code"],
    "additionalProperties": False,
}
_DESCRIPTION = (
    "Run a Python program that calls tools, and return the value of its last expression and what it printed. "
    "Get the tools' signatures from search_tools first. "
    'Call one as tools.NAME(argument=value) or tools["NAME"](...), with keyword arguments and without await. '
    "Results are plain dicts and lists. A failed call raises ToolError, which has .code and .message. "
    "Loop, filter and add up in the program, and return only what you need. "
    "Common standard modules can be imported. There is no network or file, and no variable outlasts the run. "
    "Calls that ran are not undone by a later error, so do not repeat one that wrote."
)

# This stands where a call has a tool's version.
PROGRAM = CompiledVersion(Definition(_DESCRIPTION, _PARAMETERS, "write"), Plan(), "program", None)


class ProgramCall(TypedDict):
    """One call that a program made, as the reply lists it."""

    call_id: str
    tool: str
    line: int
    ok: bool
    wrote: bool  # It may have changed something.
    error: NotRequired[dict[str, Any]]
    # A write has these if they are short, so that a later program can go on from it.
    arguments: NotRequired[Any]
    result: NotRequired[Any]


@dataclass(slots=True)
class ProgramRun:
    calls: list[ProgramCall] = field(default_factory=list)
    output: list[str] = field(default_factory=list)

    def reply_fields(self) -> dict[str, Any]:
        return {"output": "".join(self.output), "calls": self.calls}
