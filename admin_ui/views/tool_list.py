from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from admin_ui.views.pages import PageRequest, page, paginate, query_text
from administration.actions import tools as actions
from administration.changes import changing, require_somewhere
from administration.monitoring import traffic
from executor.kinds import KINDS
from registry.identity import Identity
from registry.models import Role, Tool

_STATES = {
    "live": Q(enabled=True, published__isnull=False),
    "draft": Q(latest__published_at=None),
    "disabled": Q(enabled=False),
    "archived": Q(),
}


def tools_shown_to(reader: Identity) -> QuerySet[Tool]:
    watched = traffic.monitored_tools(reader)
    return Tool.objects.all() if watched is None else watched | Tool.objects.callable_by(reader)


def filtered_tools(request: PageRequest, tools: QuerySet[Tool]) -> QuerySet[Tool]:
    state, kind, tag, role = (query_text(request, name) for name in ("state", "kind", "tag", "role"))
    found = Tool.objects.mentioning(query_text(request, "q"))
    found = found.filter(_STATES.get(state, Q()), archived_at__isnull=state != "archived")
    if kind:
        found = found.filter(Q(published__kind=kind) | Q(published=None, latest__kind=kind))
    if role or state == "draft":  # These would reveal policy and work to someone who may only call the tool.
        found = found.covered_by(request.actor, *traffic.PERMISSIONS)
    if role:
        found = found.filter(roles__name=role)
    return (found.tagged(tag) if tag else found) & tools


@page()
def tool_list(request: PageRequest) -> HttpResponse:
    actor, shown = request.actor, tools_shown_to(request.actor)
    found = paginate(request, filtered_tools(request, shown).order_by("name").values_list("pk", flat=True))
    tools = Tool.objects.with_details().filter(pk__in=found["rows"]).order_by("name")
    last_day = traffic.last_day_of(found["rows"])
    rows = [
        {
            "tool": tool,
            "switchable": actor.may("set_policy", tool.owner_name),
            "traffic": any(actor.may(each, tool.owner_name) for each in traffic.PERMISSIONS)
            and last_day[tool.pk],
        }
        for tool in tools
    ]
    roles = (
        Role.objects.order_by("name") if actor.may_somewhere(*traffic.PERMISSIONS) else Role.objects.none()
    )
    choices = {
        "kind": KINDS,
        "state": _STATES,
        "tag": sorted(
            {
                tag
                for tags in shown.filter(archived_at=None).values_list("tags", flat=True).distinct()
                for tag in tags
            }
        ),
        "role": roles.values_list("name", flat=True),
    }
    filters = [(name, options, query_text(request, name)) for name, options in choices.items()]
    return render(request, "tools/list.html", found | {"rows": rows, "filters": filters})


@page("POST")
def switch(request: PageRequest) -> HttpResponse:
    require_somewhere(request.actor, "set_policy", "Enabling and disabling tools")
    names, enabled = request.POST.getlist("names"), request.POST.get("enabled") == "true"
    with changing():
        for name in names:
            actions.set_policy(request.actor, name, {"enabled": enabled})
    messages.success(
        request, f"{'Enabled' if enabled else 'Disabled'} {len(names)} tool{'s' * (len(names) != 1)}."
    )
    return redirect(f"{reverse('tools')}?{request.GET.urlencode()}".rstrip("?"))
