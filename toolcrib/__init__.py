"""Toolcrib, a self-hosted tool registry for LLM agents. These names are its public Python interface.

Each is imported on first use, so that the client works in a project that has its own module named `executor`.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = [
    "AsyncClient",
    "Client",
    "Context",
    "File",
    "Image",
    "Tool",
    "ToolError",
    "call",
    "list_tools",
    "tool",
]

_MODULES = {
    **dict.fromkeys(("Context", "Tool", "ToolError", "tool"), "executor.sdk.authoring"),
    **dict.fromkeys(("File", "Image"), "executor.sdk.files"),
    **dict.fromkeys(("call", "list_tools"), "toolcrib.in_process"),
    **dict.fromkeys(("AsyncClient", "Client"), "toolcrib.client"),
}

if TYPE_CHECKING:
    from executor.sdk.authoring import Context, Tool, ToolError, tool
    from executor.sdk.files import File, Image
    from toolcrib.client import AsyncClient, Client
    from toolcrib.in_process import call, list_tools
else:  # A type checker that saw this function would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
