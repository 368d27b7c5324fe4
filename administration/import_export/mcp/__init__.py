"""Importing the tools of an MCP server, and noticing when the server changes them."""
