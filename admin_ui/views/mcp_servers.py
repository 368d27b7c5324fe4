"""The page that imports an MCP server's tools, and the button that looks for changes in them."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from admin_ui import import_page
from admin_ui.views.pages import PageRequest, page
from administration.import_export.mcp import findings
from administration.import_export.mcp.importing import McpImporter


@page("GET", "POST")
def import_mcp(request: PageRequest) -> HttpResponseBase:
    if request.method == "GET":
        return render(
            request, "tools/import_mcp.html", import_page.choices(request.actor, McpImporter.connection_kind)
        )
    form = request.POST
    connection, prefix = form.get("connection", ""), form.get("prefix", "").strip()
    policy = import_page.policy_from(form)
    importer = McpImporter(
        request.actor, connection, prefix, policy, "accept_read_only" in form, request.get_host()
    )
    if form.get("action") not in ("import", "confirm"):
        return import_page.stream_rows(importer.candidates, importer.preview, shows_schema=True)
    previewed = dict(choice.partition(":")[::2] for choice in form.get("chosen", "").split())
    chosen = [candidate for candidate in importer.candidates if candidate.name in previewed]
    for candidate in chosen:
        importer.refuse_if_changed(candidate, previewed[candidate.name])
    importer.finish()
    return import_page.stream_rows(chosen, import_page.saver(importer, form), imported=True)


@page("POST")
def check(request: PageRequest, name: str) -> HttpResponse:
    """The reply is a fragment, so that the connection's form keeps its edits."""
    if "seen" in request.GET:
        McpImporter(request.actor, name, host=request.get_host()).finish()
    return render(
        request,
        "parts/mcp_check.html",
        {"findings": findings.check_now(request.actor, name, request.get_host())},
    )
