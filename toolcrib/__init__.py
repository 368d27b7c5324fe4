"""Toolcrib, a self-hosted tool registry for LLM agents. These names are its public Python interface."""

from executor.sdk.authoring import Context, Tool, ToolError, tool
from toolcrib.in_process import call, list_tools

__all__ = ["Context", "Tool", "ToolError", "call", "list_tools", "tool"]
