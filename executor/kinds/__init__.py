"""The kinds of tool. Each is one module with a subclass of `base.Kind`. None authorizes, caches or audits."""

from executor.kinds.base import Kind
from executor.kinds.editor import Starter
from executor.kinds.function import FunctionKind
from executor.kinds.http import HttpKind
from executor.kinds.mcp import McpKind
from executor.kinds.python import PythonKind
from executor.kinds.sql import SqlKind
from executor.kinds.workflow import WorkflowKind

# The editor opens a new tool as the first kind.
KINDS: dict[str, Kind] = {
    "python": PythonKind(),
    "sql": SqlKind(),
    "http": HttpKind(),
    "mcp": McpKind(),
    "function": FunctionKind(),
    "workflow": WorkflowKind(),
}


def is_from_deployment(kind_name: object) -> bool:
    """False for anything that is not the name of a kind, since documents are asked before they are checked."""
    return isinstance(kind_name, str) and kind_name in KINDS and KINDS[kind_name].from_deployment


def starters() -> dict[str, Starter]:
    """The kinds that the editor offers for a new tool."""
    return {name: kind.starter for name, kind in KINDS.items() if kind.starter}
