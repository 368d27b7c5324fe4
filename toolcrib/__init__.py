"""Toolcrib, a self-hosted tool registry for LLM agents. These names are its public Python interface."""

from executor.authoring import Context, ToolError, tool

__all__ = ["Context", "ToolError", "tool"]
