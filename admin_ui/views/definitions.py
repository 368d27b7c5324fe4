from pathlib import Path
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, download, page
from administration.import_export import yamltext
from administration.import_export.applying import apply_bundle
from administration.import_export.exporting import export_bundle
from administration.import_export.files import bundle_of
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS


def _require_a_manager(request: PageRequest) -> None:
    if not request.actor.may_somewhere(*TOOL_PERMISSIONS, "manage_connections", "manage_access"):
        raise Failure("forbidden", "You manage no tools, roles or connections.")


@page("GET", "POST")
def definitions(request: PageRequest) -> HttpResponse:
    _require_a_manager(request)
    form = request.POST
    context: dict[str, Any] = {"text": form.get("text", ""), "prune": "prune" in form}
    if request.method == "POST":
        try:
            # With no environment, since ${VARIABLE} must never be read on the server.
            bundle = bundle_of({Path("The text"): context["text"].encode()}, {})
            dry_run = form.get("action") != "apply"
            context["applied"] = apply_bundle(request.actor, bundle, dry_run=dry_run, prune=context["prune"])
        except Failure as failure:
            return render(request, "definitions.html", context | {"failure": failure}, status=failure.status)
    return render(request, "definitions.html", context)


@page()
def export(request: PageRequest) -> HttpResponseBase:
    _require_a_manager(request)
    return download([yamltext.dump(export_bundle(request.actor))], "registry.yaml", "application/yaml")
