"""The baseline: the official MCP SDK's server, with no key, sandbox, limit or record."""

import gc
import os
import signal
import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("bare", log_level="ERROR")
server.middleware.clear()  # By default it opens a span for each call, and checks any state that a call carries.


# The SDK would send a plain `def` to a thread, which is slower.
@server.tool()
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


for number in range(int(os.environ.get("MORE_TOOLS", "0"))):
    server.tool(f"add_{number}")(add)

application = server.streamable_http_app(stateless_http=True, json_response=True)

if __name__ == "__main__":
    gc.freeze()  # Toolcrib tunes its garbage collector in the same two ways.
    gc.set_threshold(20_000)
    # Each process has its own socket, as in Toolcrib. With a shared socket, one process may get every connection.
    child_id = os.fork()
    with socket.create_server(("127.0.0.1", int(sys.argv[-1])), reuse_port=True) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if child_id:
            # uvicorn raises the signal again after it has shut down, and this handler then stops the child.
            signal.signal(signal.SIGTERM, lambda *_: os.kill(child_id, signal.SIGTERM))
        options = uvicorn.Config(
            application, loop="uvloop", http="httptools", log_level="error", access_log=False
        )
        uvicorn.Server(options).run([listener])
