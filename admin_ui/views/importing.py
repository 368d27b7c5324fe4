"""The page that makes HTTP tools from an OpenAPI document."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, page
from administration.changes import require_somewhere
from administration.import_export.openapi import importing
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.errors import Failure
from registry.models import Connection


@page("GET", "POST")
def import_openapi(request: PageRequest) -> HttpResponse:
    """Answers each POST with only the list of operations, so that the page keeps the chosen file."""
    actor = request.actor
    form = request.POST
    require_somewhere(actor, "edit_tools", "Importing tools")
    if request.method == "GET":
        connections = (
            Connection.objects.usable_by(actor).filter(kind=HttpConnectionKind.name).order_by("name")
        )
        teams = [] if actor.may_everywhere("edit_tools") else sorted(actor.owners("edit_tools"))
        return render(request, "tools/import.html", {"connections": connections, "teams": teams})
    context: dict[str, Any] = {"imported": form.get("action") == "import"}
    try:
        file = request.FILES.get("document")
        if file is None:
            raise Failure("invalid_input", "Choose an OpenAPI document.")
        document = importing.read_document(file.read(importing.MAX_DOCUMENT_BYTES + 1), file.name or "")
        operations = importing.preview(
            actor, document, form.get("connection", ""), form.get("prefix", "").strip()
        )
        if context["imported"]:
            chosen = set(form.get("chosen", "").split())
            operations = [operation for operation in operations if operation.name in chosen]
            importing.import_operations(actor, operations, publish="publish" in form, owner=form.get("owner"))
        context["operations"] = operations
    except Failure as failure:
        context["failure"] = failure
    return render(request, "tools/operations.html", context)
