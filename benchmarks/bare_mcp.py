"""The yardstick: the official MCP SDK's server, with no key, sandbox, limit or record."""

import os

from mcp.server import MCPServer

server = MCPServer("bare", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


for number in range(int(os.environ.get("MORE_TOOLS", "0"))):
    server.tool(f"add_{number}")(add)

application = server.streamable_http_app(stateless_http=True, json_response=True)
