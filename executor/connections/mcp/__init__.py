"""Toolcrib as a client of other MCP servers.

Only `connection` and `servers_file` are imported at the start. The others need the MCP SDK, which is large.
"""
