"""The page that exports the registry as YAML, and previews or applies such a file."""

from pathlib import Path
from typing import Any

from django.http import HttpResponse, HttpResponseBase

from admin_ui.views.pages import PageRequest, download, page, render_form
from administration.import_export import yamltext
from administration.import_export.applying import apply_bundle
from administration.import_export.exporting import export_bundle, export_warning
from administration.import_export.files import bundle_of
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS


def _require_management_permission(request: PageRequest) -> None:
    if not request.actor.may_somewhere(*TOOL_PERMISSIONS, "manage_connections", "manage_access"):
        raise Failure("forbidden", "You manage no tools, roles or connections.")


@page("GET", "POST")
def definitions(request: PageRequest) -> HttpResponse:
    _require_management_permission(request)
    form = request.POST
    context: dict[str, Any] = {"text": form.get("text", ""), "prune": "prune" in form}
    if request.method == "POST":
        try:
            # The environment is empty, because ${VARIABLE} must never read the server's own variables.
            bundle = bundle_of({Path("The text"): context["text"].encode()}, {})
            dry_run = form.get("action") != "apply"
            context["applied"] = apply_bundle(request.actor, bundle, dry_run=dry_run, prune=context["prune"])
        except Failure as failure:
            context["failure"] = failure
    context["export_warning"] = export_warning(request.actor)
    return render_form(request, "definitions.html", context)


@page()
def export(request: PageRequest) -> HttpResponseBase:
    _require_management_permission(request)
    return download([yamltext.dump(export_bundle(request.actor))], "registry.yaml", "application/yaml")
