"""The routes for connections."""

from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import connections
from executor.connections.kinds import CONNECTION_KINDS
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import Connection


def _document(connection: Connection) -> dict[str, Any]:
    """Includes the switches that are not stored while they are off."""
    document = connection.document()
    fields = CONNECTION_KINDS[connection.kind].fields
    return document | {
        name: False for name, field in fields.items() if field.is_boolean and name not in document
    }


class Connections(Route):
    @operation(
        "list_connections",
        "List connections, without their secrets.",
        {200: shapes.page_of("Connection")},
        query=PAGING,
    )
    def get(self, request: Request) -> Response:
        return self.paginated(connections.visible_connections(self.actor), ("name",), _document)


class OneConnection(Route):
    @operation("get_connection", "Read a connection. Each secret is shown as ***.", {200: "Connection"})
    def get(self, request: Request, name: str) -> Response:
        return Response(_document(connections.find_connection(self.actor, name)))

    @operation(
        "save_connection",
        "Create or replace a connection. A secret that is left out, or sent as ***, is kept.",
        {200: "Connection", 201: "Connection"},
        body="Connection",
    )
    def put(self, request: Request, name: str) -> Response:
        connection, created = connections.save_connection(self.actor, name, self.body())
        return Response(_document(connection), 201 if created else 200)

    @operation("delete_connection", "Delete a connection that no tool uses.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        connections.delete_connection(self.actor, name)
        return Response(status=204)


class ConnectionTest(Route):
    @operation("test_connection", "Try to reach a connection.", {200: "ConnectionTest"})
    def post(self, request: Request, name: str) -> Response:
        return Response(connections.test_connection(self.actor, name, request.META.get("HTTP_HOST", "")))
