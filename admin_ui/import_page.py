"""What the pages that import tools share. They answer each POST with rows for import.js to show."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from django.http import QueryDict, StreamingHttpResponse
from django.template.loader import render_to_string

from administration.changes import require_somewhere
from administration.import_export.tool_importer import ImportedPolicy, SomeCandidate, ToolImporter
from registry import jsontext
from registry.identity import Identity
from registry.models import Connection, Role

_ROWS_AT_A_TIME = 20


def choices(actor: Identity, connection_kind: str) -> dict[str, Any]:
    """Returns the template context for the connections and the owners to choose from."""
    require_somewhere(actor, "edit_tools", "Importing tools")
    if actor.may_everywhere("edit_tools"):
        roles = Role.objects.order_by("name").values_list("name", flat=True)
        owners = ["", *roles] if actor.may_everywhere("set_policy") and roles else []
    else:
        owners = sorted(actor.owners("edit_tools"))
    connections = Connection.objects.usable_by(actor).filter(kind=connection_kind).order_by("name")
    return {"connections": connections, "owners": owners}


def policy_from(form: QueryDict) -> ImportedPolicy:
    roles, tags = (
        [word.strip() for word in form.get(name, "").split(",") if word.strip()] for name in ("roles", "tags")
    )
    return ImportedPolicy(owner=form.get("owner"), roles=roles, tags=tags)


def saver(importer: ToolImporter[SomeCandidate], form: QueryDict) -> Callable[[SomeCandidate], None]:
    is_confirmed = form.get("action") == "confirm"
    return lambda candidate: importer.save(candidate, publish="publish" in form, may_break=is_confirmed)


def stream_rows(
    candidates: Sequence[SomeCandidate],
    work: Callable[[SomeCandidate], None],
    notice: str = "",
    **context: bool,
) -> StreamingHttpResponse:
    """Sends the table's rows as they become ready, in lines of JSON that also say how far the work is."""

    def line(rows: Sequence[SomeCandidate], done: int, **more: str) -> bytes:
        html = render_to_string("tools/import_rows.html", {"candidates": rows, **context})
        text = jsontext.dumps({"html": html, "done": done, "total": len(candidates), **more})
        return f"{text}\n".encode("utf-8", "backslashreplace")

    def lines() -> Iterator[bytes]:
        yield line([], 0, notice=notice)
        for start in range(0, len(candidates), _ROWS_AT_A_TIME):
            rows = candidates[start : start + _ROWS_AT_A_TIME]
            for candidate in rows:
                work(candidate)
            yield line(rows, start + len(rows))

    return StreamingHttpResponse(
        lines(), content_type="application/x-ndjson", headers={"X-Accel-Buffering": "no"}
    )
