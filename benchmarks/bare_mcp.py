"""The yardstick: the official MCP SDK's server, with no key, sandbox, limit or record."""

from mcp.server import MCPServer

server = MCPServer("bare", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


application = server.streamable_http_app(stateless_http=True, json_response=True)
