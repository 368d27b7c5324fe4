"""The routes that import an MCP server's tools, and look for changes in them."""

from rest_framework.request import Request
from rest_framework.response import Response

from administration.import_export.mcp import findings
from administration.import_export.mcp.importing import McpImporter
from administration.import_export.tool_importer import ImportedPolicy
from executor.core.errors import invalid_input, mistake, printable
from gateway.rest import shapes
from gateway.rest.base import Route
from gateway.rest.openapi import operation


class Import(Route):
    @operation(
        "import_mcp_tools",
        "Make a tool of each tool of an MCP server. Importing again updates them.",
        {200: "McpImported"},
        body="McpImport",
    )
    def post(self, request: Request, name: str) -> Response:
        body = self.body(shapes.MCP_IMPORT)
        policy = ImportedPolicy(
            owner=body.get("owner"), roles=body.get("roles", ()), tags=body.get("tags", ())
        )
        accepted = body.get("accept_read_only", False)
        importer = McpImporter(
            self.actor, name, body.get("prefix") or "", policy, accepted, request.META.get("HTTP_HOST", "")
        )
        named = {
            "only": body.get("only") or (),
            "accept_read_only": () if isinstance(accepted, bool) else accepted,
        }
        if mistakes := [
            mistake(
                field, f"The server has no tool named '{printable(unknown, 80)}'. List them with dry_run."
            )
            for field, names in named.items()
            for unknown in importer.unknown_among(names)[:20]
        ]:
            raise invalid_input(mistakes)
        chosen = importer.chosen(body.get("only"))
        is_dry_run = body.get("dry_run", False)
        for candidate in chosen:
            if "digests" in body:
                importer.refuse_if_changed(candidate, body["digests"].get(candidate.identifier))
            if is_dry_run:
                importer.preview(candidate)
            else:
                importer.save(candidate, publish=body.get("publish", False))
        if not is_dry_run:
            importer.finish()
        return Response({"dry_run": is_dry_run, "tools": [candidate.document() for candidate in chosen]})


class Check(Route):
    @operation(
        "get_mcp_check", "Read what has changed at an MCP server, as of its last check.", {200: "McpCheck"}
    )
    def get(self, request: Request, name: str) -> Response:
        return Response(findings.last_findings(self.actor, name).document())

    @operation(
        "check_mcp_server",
        "Look for changes in an MCP server's tools now, and draft them.",
        {200: "McpCheck"},
    )
    def post(self, request: Request, name: str) -> Response:
        return Response(findings.check_now(self.actor, name, request.META.get("HTTP_HOST", "")).document())
