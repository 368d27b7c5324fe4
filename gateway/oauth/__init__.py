"""Toolcrib as the OAuth authorization server of MCP clients. Authlib is imported on first use."""
