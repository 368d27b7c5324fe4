"""The page that makes HTTP tools from an OpenAPI document."""

from urllib.parse import urlencode

from django.http import HttpResponseBase
from django.shortcuts import render
from django.template.loader import render_to_string

from admin_ui import import_page
from admin_ui.views.pages import PageRequest, page
from administration.changes import require_somewhere
from administration.import_export.openapi.document import MAX_DOCUMENT_BYTES, read_document
from administration.import_export.openapi.importing import OpenApiImporter, Operation
from executor.core.errors import Failure


@page("GET", "POST")
def import_openapi(request: PageRequest) -> HttpResponseBase:
    """Answers each POST with only a part of the page, so that the page keeps the chosen file."""
    actor = request.actor
    form = request.POST
    require_somewhere(actor, "edit_tools", "Importing tools")
    if request.method == "GET":
        return render(
            request, "tools/import_openapi.html", import_page.choices(actor, OpenApiImporter.connection_kind)
        )
    file = request.FILES.get("document")
    if file is None:
        raise Failure("invalid_input", "Choose an OpenAPI document.")
    document = read_document(file.read(MAX_DOCUMENT_BYTES + 1), file.name or "")
    connection, prefix = form.get("connection", ""), form.get("prefix", "").strip()
    importer = OpenApiImporter(actor, document, connection, prefix, import_page.policy_from(form))
    names = set(form.get("chosen", "").split())
    chosen = [operation for operation in importer.candidates if operation.name in names]
    match form.get("action"):
        case "import" | "confirm":
            notice = _oauth_notice(importer, chosen)
            return import_page.stream_rows(chosen, import_page.saver(importer, form), notice, imported=True)
        case "schema":
            return import_page.stream_rows(chosen, importer.preview, shows_schema=True)
        case _:
            notice = _oauth_notice(importer, importer.candidates)
            return import_page.stream_rows(importer.candidates, importer.preview, notice)


def _oauth_notice(importer: OpenApiImporter, operations: list[Operation]) -> str:
    proposal = importer.oauth_proposal(operations)
    if proposal is None:
        return ""
    may_manage = importer.actor.may("manage_connections", importer.connection.owner_name)
    context = {
        "proposal": proposal,
        "connection": importer.connection.name,
        "may_manage": may_manage,
        "query": urlencode(proposal.settings),
    }
    return render_to_string("tools/oauth_proposal.html", context)
