"""The page that exports the registry as YAML, and previews or applies such a file."""

from pathlib import Path

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, download, page, render_form
from administration.import_export import yamltext
from administration.import_export.applying import apply_bundle
from administration.import_export.exporting import export_bundle, export_warning
from administration.import_export.files import bundle_of
from executor.core.errors import Failure
from registry.identity import TOOL_PERMISSIONS

_SECRET_ADVICE = "Type the secret in place of {reference}."


def _require_management_permission(request: PageRequest) -> None:
    if not request.actor.may_somewhere(
        *TOOL_PERMISSIONS, "manage_connections", "manage_access", "manage_environments", "manage_webhooks"
    ):
        raise Failure("forbidden", "You manage no tools, roles or connections.")


@page("GET", "POST")
def definitions(request: PageRequest) -> HttpResponse:
    """Answers a POST with only its outcome. The text may hold secrets, so it stays in the browser."""
    _require_management_permission(request)
    if request.method == "GET":
        return render(request, "definitions.html", {"export_warning": export_warning(request.actor)})
    form = request.POST
    dry_run = form.get("action") != "apply" and "confirmed" not in form
    try:
        # The environment is empty, because ${VARIABLE} must never read the server's own variables.
        bundle = bundle_of({Path("The text"): form.get("text", "").encode()}, {})
        applied = apply_bundle(
            request.actor, bundle, dry_run=dry_run, prune="prune" in form, secret_advice=_SECRET_ADVICE
        )
    except Failure as failure:
        return render_form(request, "parts/applied.html", {"failure": failure})
    warnings = request.impact.warnings() + applied["warnings"]
    return render(request, "parts/applied.html", {"applied": applied, "warnings": warnings})


@page()
def export(request: PageRequest) -> HttpResponseBase:
    _require_management_permission(request)
    return download([yamltext.dump(export_bundle(request.actor))], "registry.yaml", "application/yaml")
