"""The routes for the MCP clients that people have connected."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import connected_clients
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import OAuthGrant


class OAuthGrants(Route):
    @operation(
        "list_oauth_grants",
        "List connected MCP clients: your own, and those of the callers whom you manage.",
        {200: shapes.page_of("OAuthGrant")},
        query={"caller": shapes.TEXT, **PAGING},
    )
    def get(self, request: Request) -> Response:
        grants = connected_clients.visible_grants(self.actor)
        if caller := self.query_text("caller"):
            grants = grants.filter(caller__name=caller)
        return self.paginated(grants, ("-connected_at", "id"), OAuthGrant.document)


class OneOAuthGrant(Route):
    @operation("revoke_oauth_grant", "Disconnect an MCP client, and revoke its tokens.", {204: None})
    def delete(self, request: Request, grant_id: str) -> Response:
        connected_clients.revoke(self.actor, grant_id)
        return Response(status=204)
