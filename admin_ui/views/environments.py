"""The list of environments, and the page that edits one and follows its build."""

from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from admin_ui.forms.edit_conflicts import fingerprint, refuse_if_changed, refuse_if_taken
from admin_ui.forms.owners import owner_choices
from admin_ui.forms.submissions import report_done
from admin_ui.suggestions import tools_shown_to
from admin_ui.views.pages import PageRequest, page, paginate, render_form
from administration.actions import environments as actions
from administration.changes import require_somewhere
from executor.core.errors import Failure
from executor.environments import local_builds
from registry.models import Environment, ToolVersion

_MAX_LISTED_TOOLS = 50


@page()
def environment_list(request: PageRequest) -> HttpResponse:
    actions.require_may_read(request.actor)
    rows = Environment.objects.select_related("owner").defer("hashes", "log", "requested_lock")
    return render(request, "environments/list.html", paginate(request, rows.order_by("name")))


@page("GET", "POST")
def environment(request: PageRequest, name: str | None = None) -> HttpResponse:
    actor, form = request.actor, request.POST
    if name is None:
        require_somewhere(actor, actions.PERMISSION, "Creating an environment")
    stored = actions.find_environment(actor, name) if name else None
    # A build that ends while the form is open is no conflicting edit, so only the form's fields are compared.
    editable = {key: stored.summary()[key] for key in ("description", "packages", "owner")} if stored else {}
    context: dict[str, Any] = {}
    if request.method == "POST":
        target = name or form.get("name", "").strip()
        try:
            if "delete" in form:
                actions.delete_environment(actor, target)
                report_done(request, f"Deleted {target}.")
                return redirect("environments")
            if "upgrade" in form:
                actions.upgrade_environment(actor, target)
                report_done(request, f"Looking for newer versions for {target}.")
            else:
                refuse_if_taken(Environment, name, target)
                refuse_if_changed(form, editable)
                actions.save_environment(actor, target, _read_form(form))
                report_done(request, f"Saved {target}.")
            return redirect("environment", target)
        except Failure as failure:
            context |= {"failure": failure, "verb": "Delete" if "delete" in form else "Save"}
    if stored:
        users = ToolVersion.objects.in_use().using_environment(stored.name).values("tool")
        context |= {
            "document": actions.document_for(actor, stored),
            "problem_here": local_builds.problem_with(stored.build_id),
            "users": tools_shown_to(actor).filter(pk__in=users).order_by("name")[:_MAX_LISTED_TOOLS],
        }
    context |= {
        "environment": stored,
        "may_edit": stored is None or stored.is_managed_by(actor),
        "packages": "\n".join(editable.get("packages", ())),
        "seen": fingerprint(editable),
        "owners": owner_choices(actor, actions.PERMISSION),
    }
    return render_form(request, "environments/environment.html", context)


def _read_form(form: QueryDict) -> dict[str, Any]:
    """The packages may be pasted from a requirements file, with its comments and blank lines."""
    lines = form.get("packages", "").removeprefix("\ufeff").splitlines()
    return {
        "description": form.get("description", "").replace("\r\n", "\n").strip(),
        "packages": [package for line in lines if (package := line.partition("#")[0].strip())],
        "owner": form.get("owner") or None,
    }
