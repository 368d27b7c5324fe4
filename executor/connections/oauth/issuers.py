"""Remembers which provider an MCP server named first, so that it cannot later steer the client secret elsewhere."""

import hashlib

from executor.connections.oauth.database import using_database
from executor.connections.oauth.settings import OAuthSettings
from executor.connections.open_connection import OpenConnection
from registry.models import DiscoveredIssuer


def remembered(connection: OpenConnection, settings: OAuthSettings) -> str | None:
    with using_database():
        row = DiscoveredIssuer.objects.filter(key=_key(connection, settings)).first()
    return row.issuer if row else None


def remember(connection: OpenConnection, settings: OAuthSettings, issuer: str) -> str:
    """Stores the issuer unless one is stored already. Returns the one that is stored."""
    with using_database():
        row, _ = DiscoveredIssuer.objects.get_or_create(
            key=_key(connection, settings), defaults={"connection_name": connection.name, "issuer": issuer}
        )
    return row.issuer


def _key(connection: OpenConnection, settings: OAuthSettings) -> str:
    """The secret is no part of it, so that a rotated secret goes to the same provider."""
    return hashlib.sha256(ascii([connection.name, connection.url, settings.client_id]).encode()).hexdigest()
