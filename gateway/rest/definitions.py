"""The routes that export and apply many definitions at once."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.import_export.applying import apply_bundle
from administration.import_export.exporting import export_bundle, export_warning
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import operation


class Export(Route):
    @operation("export_definitions", "The tools and other definitions that you manage.", {200: "Definitions"})
    def get(self, request: Request) -> Response:
        bundle = export_bundle(self.actor)
        # The warning is a header, because the body must stay a document that `apply` takes.
        warning = export_warning(self.actor)
        return Response(bundle, headers={"Toolcrib-Warning": warning} if warning else None)


class Apply(Route):
    @operation(
        "apply_definitions",
        "Save many tools and other definitions: all of them, or none.",
        {200: "Applied"},
        body="Definitions",
        query={"dry_run": shapes.FLAG, "prune": shapes.FLAG},
    )
    def post(self, request: Request) -> Response:
        return Response(
            apply_bundle(
                self.actor, self.body(), dry_run=self.query_flag("dry_run"), prune=self.query_flag("prune")
            )
        )
