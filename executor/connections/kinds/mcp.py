"""A connection to an MCP server: at an address, or as a stdio server that the operator has named."""

import dataclasses

from executor.connections.kinds.base import URL, ConnectionField, FieldValues, ProbeResult
from executor.connections.kinds.http import HttpConnectionKind
from executor.connections.mcp.connection import McpAddress, McpConnection
from executor.connections.mcp.servers_file import BadServersFile, find_server, server_names
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Detail, mistake

_OPTIONAL_TEXT = {"type": ["string", "null"]}
_SERVER = {"maxLength": 200, "description": "In place of a url: a name in the file of TOOLCRIB_MCP_SERVERS."}


class McpConnectionKind(HttpConnectionKind):
    name = "mcp"
    title = "MCP"
    form_template = "connection_kinds/mcp.html"
    probe_seconds = 60  # A command such as npx may first download the server.
    discovers_oauth = True
    fields = {
        **HttpConnectionKind.fields,
        "url": ConnectionField(URL.schema | _OPTIONAL_TEXT, secret=False, is_url=True),
        "server": ConnectionField(_OPTIONAL_TEXT | _SERVER, secret=False, kept_when_empty=False),
    }

    @property
    def server_names(self) -> list[str]:
        """The stdio servers that the form offers."""
        try:
            return server_names()
        except BadServersFile:
            return []

    def mistakes(self, name: str, values: FieldValues) -> list[Detail]:
        if not values.get("server"):
            if not values["url"]:
                return [mistake("url", "Give the server's address, or as server a stdio server's name.")]
            return super().mistakes(name, values)
        mistakes = [
            mistake(field, "Leave this out. A stdio server takes all its settings from the operator's file.")
            for field, value in values.items()
            if value and field != "server"
        ]
        try:
            find_server(values["server"])
        except BadServersFile as problem:
            mistakes.append(mistake("server", str(problem)))
        return mistakes

    def borrowed_access(self, values: FieldValues) -> str | None:
        return f"the stdio server {values['server']}" if values.get("server") else None

    def address(self, values: FieldValues) -> McpAddress:
        return McpAddress(**dataclasses.asdict(super().address(values)), server=values.get("server"))

    def open(self, name: str, values: FieldValues) -> McpConnection:
        connection = McpConnection(
            name, self.name, self.address(values), self.credential(values), self.pool_size
        )
        connection.tokens = self.access_tokens(connection, values)
        return connection

    def probe(self, connection: OpenConnection, deadline: Deadline) -> ProbeResult:
        assert isinstance(connection, McpConnection)
        client = connection.client
        try:
            count = len(client.list_tools(deadline))
            message = f"{client.describe(deadline)}, and has {count:,} tool{'' if count == 1 else 's'}."
        finally:
            client.close()
        return ProbeResult(True, connection.scrubber.text(message))
