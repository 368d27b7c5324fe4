"""A connection to an MCP server, made ready for use."""

import sys
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from executor.connections.open_connection import ConnectionAddress, OpenConnection

if TYPE_CHECKING:
    from executor.connections.mcp.client import McpClient

_lock = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class McpAddress(ConnectionAddress):
    server: str | None  # This is a name in the operator's file. With one, the URL is empty.


class McpConnection(OpenConnection):
    address: McpAddress
    _client: "McpClient | None" = None

    @property
    def client(self) -> "McpClient":
        """The first use of this in a process imports the SDK."""
        if self._client is None:
            from executor.connections.mcp.client import McpClient

            with _lock:
                self._client = self._client or McpClient(self, self.address.server)
        return self._client


def close_sessions() -> None:
    """Ends every session of this process, without importing the SDK if there never was one."""
    if client := sys.modules.get("executor.connections.mcp.client"):
        client.close_all_sessions()
