"""Toolcrib, a self-hosted tool registry for LLM agents. These names are its public Python interface."""

from executor.sdk.authoring import Context, Tool, ToolError, tool
from executor.sdk.files import File, Image
from toolcrib.in_process import call, list_tools

__all__ = ["Context", "File", "Image", "Tool", "ToolError", "call", "list_tools", "tool"]
