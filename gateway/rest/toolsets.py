"""The routes for toolsets."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.actions import toolsets
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import PAGING, operation
from registry.models import Toolset


class Toolsets(Route):
    @operation("list_toolsets", "List toolsets.", {200: shapes.page_of("Toolset")}, query=PAGING)
    def get(self, request: Request) -> Response:
        usable = Toolset.objects.usable_by(self.actor).select_related("owner")
        return self.paginated(usable, ("name",), lambda toolset: toolsets.document_for(self.actor, toolset))


class OneToolset(Route):
    @operation("get_toolset", "Read a toolset.", {200: "Toolset"})
    def get(self, request: Request, name: str) -> Response:
        return Response(toolsets.document_for(self.actor, toolsets.find_toolset(self.actor, name)))

    @operation(
        "save_toolset", "Create or replace a toolset.", {200: "Toolset", 201: "Toolset"}, body="Toolset"
    )
    def put(self, request: Request, name: str) -> Response:
        toolset, created = toolsets.save_toolset(self.actor, name, self.body())
        return Response(toolset.document(), 201 if created else 200)

    @operation("delete_toolset", "Delete a toolset that no key is tied to.", {204: None})
    def delete(self, request: Request, name: str) -> Response:
        toolsets.delete_toolset(self.actor, name)
        return Response(status=204)
