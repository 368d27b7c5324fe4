"""The client credentials grant (RFC 6749, section 4.4), by which Toolcrib gets a token in its own name."""

from executor.connections.access_tokens import Token
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.oauth.token_endpoint import request_tokens
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline


def fetch_token(connection: OpenConnection, settings: OAuthSettings, deadline: Deadline) -> Token:
    """Asks the provider for a token, which the connection masks from then on."""
    with connection.scrubbing_failures():
        if not settings.token_url:
            from executor.connections.oauth.discovery import discover  # This imports the MCP SDK.

            settings = discover(connection, settings, deadline).settings
        issued = request_tokens(
            connection,
            settings,
            deadline,
            "client_credentials",
            scope=settings.scope,
            audience=settings.audience,
        )
    return Token(issued.access_token, issued.lifetime)
