"""The page that makes HTTP tools from an OpenAPI document."""

from collections.abc import Callable, Iterator
from urllib.parse import urlencode

from django.http import HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from admin_ui.views.pages import PageRequest, page
from administration.changes import require_somewhere
from administration.import_export.openapi.document import MAX_DOCUMENT_BYTES, read_document
from administration.import_export.openapi.importing import Importer, Operation
from executor.connections.kinds.http import HttpConnectionKind
from executor.core.errors import Failure
from registry import jsontext
from registry.models import Connection

_ROWS_AT_A_TIME = 20


@page("GET", "POST")
def import_openapi(request: PageRequest) -> HttpResponseBase:
    """Answers each POST with only a part of the page, so that the page keeps the chosen file."""
    actor = request.actor
    form = request.POST
    require_somewhere(actor, "edit_tools", "Importing tools")
    if request.method == "GET":
        connections = (
            Connection.objects.usable_by(actor).filter(kind=HttpConnectionKind.name).order_by("name")
        )
        teams = [] if actor.may_everywhere("edit_tools") else sorted(actor.owners("edit_tools"))
        return render(request, "tools/import.html", {"connections": connections, "teams": teams})
    file = request.FILES.get("document")
    if file is None:
        raise Failure("invalid_input", "Choose an OpenAPI document.")
    document = read_document(file.read(MAX_DOCUMENT_BYTES + 1), file.name or "")
    importer = Importer(actor, document, form.get("connection", ""), form.get("prefix", "").strip())
    names = set(form.get("chosen", "").split())
    chosen = [operation for operation in importer.operations if operation.name in names]

    def save(operation: Operation) -> None:
        is_confirmed = form.get("action") == "confirm"
        importer.save(operation, publish="publish" in form, owner=form.get("owner"), may_break=is_confirmed)

    match form.get("action"):
        case "import" | "confirm":
            lines = _rows(chosen, save, _oauth_notice(importer, chosen), imported=True)
        case "schema":
            lines = _rows(chosen, importer.preview, shows_schema=True)
        case _:
            lines = _rows(importer.operations, importer.preview, _oauth_notice(importer, importer.operations))
    return StreamingHttpResponse(
        lines, content_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"}
    )


def _oauth_notice(importer: Importer, operations: list[Operation]) -> str:
    proposal = importer.oauth_proposal(operations)
    if proposal is None:
        return ""
    may_manage = importer.actor.may("manage_connections", importer.connection.owner_name)
    context = {
        "proposal": proposal,
        "connection": importer.connection_name,
        "may_manage": may_manage,
        "query": urlencode(proposal.settings),
    }
    return render_to_string("tools/oauth_proposal.html", context)


def _rows(
    operations: list[Operation], work: Callable[[Operation], None], notice: str = "", **context: bool
) -> Iterator[bytes]:
    """Yields the table's rows as they become ready, in lines of JSON that also say how far the work is."""

    def line(rows: list[Operation], done: int, **more: str) -> bytes:
        html = render_to_string("tools/operations.html", {"operations": rows, **context})
        text = jsontext.dumps({"html": html, "done": done, "total": len(operations), **more})
        return f"{text}\n".encode("utf-8", "backslashreplace")

    yield line([], 0, notice=notice)
    for start in range(0, len(operations), _ROWS_AT_A_TIME):
        rows = operations[start : start + _ROWS_AT_A_TIME]
        for operation in rows:
            work(operation)
        yield line(rows, start + len(rows))
