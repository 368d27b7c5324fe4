"""Enables, disables or changes the tools that were chosen in the list."""

from typing import Any

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse

from admin_ui import tool_form
from admin_ui.forms.edit_conflicts import fingerprint
from admin_ui.forms.submissions import report_done
from admin_ui.views.pages import PageRequest, failure_page, form_is_on, page, render_form
from admin_ui.views.tool_list import changeable_names
from administration.actions.bulk_policy import BulkChange, set_policies
from administration.changes import require_somewhere
from administration.impact.dependents import counted
from administration.publishing.documents import MAX_BULK_TOOLS
from executor.core.errors import Failure, invalid_input
from registry.models import Role

_SWITCHES = [field for field in tool_form.POLICY_FIELDS if field.widget == "switch"]
_TYPED_FIELDS = [field for field in tool_form.POLICY_FIELDS if field.widget in ("text", "json")]
_LEAVE = {"": "Leave as it is"}
_NO_OWNER = "(none)"  # No role's name has brackets.


def _list_url(request: PageRequest) -> str:
    filters = request.GET.copy()
    for name in ("names", "all"):
        filters.pop(name, None)
    return f"{reverse('tools')}?{filters.urlencode()}".rstrip("?")


def _chosen_names(request: PageRequest, choice: QueryDict) -> list[str]:
    names = changeable_names(request) if "all" in choice else choice.getlist("names")
    if not names:
        raise Failure("invalid_input", "No tool is chosen. Tick some in the list of tools.")
    if len(names) > MAX_BULK_TOOLS:
        raise Failure("invalid_input", f"Change at most {MAX_BULK_TOOLS:,} tools at once. Narrow the filter.")
    return names


def _refuse_unseen_tools(request: PageRequest, names: list[str]) -> None:
    """A filter may have come to match tools that the person never meant."""
    if request.POST.get("seen") != fingerprint(names):
        message = "Nothing was done: other tools match the filter now. Look at them, and then do it again."
        raise Failure("stale_edit", message)


def _report(request: PageRequest, verb: str, done: BulkChange) -> None:
    rest = f" {counted(done.unchanged, 'tool')} needed no change." if done.unchanged else ""
    report_done(request, f"{verb} {counted(done.changed, 'tool')}.{rest}")


@form_is_on("tools")
@page("POST")
def act_on_chosen(request: PageRequest) -> HttpResponse:
    """Enables or disables the chosen tools, or leads on to the form that changes more."""
    require_somewhere(request.actor, "set_policy", "Changing the policy of tools")
    form = request.POST
    names = _chosen_names(request, form)
    if "change" in form:
        query = request.GET.copy()
        query.setlist("all" if "all" in form else "names", ["on"] if "all" in form else names)
        return redirect(f"{reverse('change-tools')}?{query.urlencode()}")
    enabled = form.get("enabled") == "true"
    try:
        if "all" in form:
            _refuse_unseen_tools(request, names)
        done = set_policies(request.actor, {"names": names, "policy": {"enabled": enabled}})
    except Failure as failure:
        verb = "Enable" if enabled else "Disable"
        return failure_page(request, failure, verb=verb, cancel_url=_list_url(request))
    _report(request, "Enabled" if enabled else "Disabled", done)
    return redirect(_list_url(request))


@page("GET", "POST")
def change_chosen(request: PageRequest) -> HttpResponse:
    actor = request.actor
    require_somewhere(actor, "set_policy", "Changing the policy of tools")
    names = _chosen_names(request, request.GET)
    roles = list(Role.objects.order_by("name").values_list("name", flat=True))
    owners = {role: role for role in roles if actor.may("set_policy", role)}
    context: dict[str, Any] = {
        "names": names,
        "seen": fingerprint(names),
        "roles": roles,
        "owners": _LEAVE | ({_NO_OWNER: "No owner"} if actor.may_everywhere("set_policy") else {}) | owners,
        "typed_fields": _TYPED_FIELDS,
        "switches": _SWITCHES,
        "switch_choices": _LEAVE | {"true": "Yes", "false": "No"},
        "cancel_url": _list_url(request),
    }
    if request.method == "POST":
        try:
            if "all" in request.GET:
                _refuse_unseen_tools(request, names)
            _report(request, "Changed", set_policies(actor, {"names": names} | _wanted(request.POST)))
            return redirect(_list_url(request))
        except Failure as failure:
            context["failure"] = failure
    return render_form(request, "tools/change_many.html", context)


def _wanted(form: QueryDict) -> dict[str, Any]:
    """An empty field is left as it is on each tool, and the word none clears it."""
    typed = {field.path: text for field in _TYPED_FIELDS if (text := form.get(field.path, "").strip())}
    policy, mistakes = tool_form.parse_values(
        {path: "" if text.lower() == "none" else text for path, text in typed.items()},
        [field for field in _TYPED_FIELDS if field.path in typed],
    )
    if mistakes:
        raise invalid_input(mistakes)
    policy |= {field.path: form[field.path] == "true" for field in _SWITCHES if form.get(field.path)}
    if owner := form.get("owner"):
        policy["owner"] = None if owner == _NO_OWNER else owner
    return (
        {"policy": policy}
        | {field: form.getlist(field) for field in ("add_roles", "remove_roles")}
        | {field: tool_form.split_words(form.get(field, "")) for field in ("add_tags", "remove_tags")}
    )
